from datetime import date

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from cqa_runtime import CqaError
from cqa_runtime.live.people import Person, read_people

AUGUST = date(2025, 8, 1), date(2025, 8, 14)


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    file = tmp_path_factory.mktemp("people") / "people"

    def read(content):
        file.write_text(content)
        return read_people(file)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "user,opt_out,opt_out\nann,,yes\n",
        "user,opt_out,Opted out\nann,yes,no\n",
        "user,do_not_ask\nann,x\n",
        "Login;Don't ask;Notes\nann;TRUE;no mail since 2024\n",
        "user,id,opt_out\nann,ann,yes\n",
        "user,email,opt_out\nann,ann@bake.example,yes\n",
        ",user,opt_out\n1,ann,yes\n",
        "user,opt_out\nann,yes\nann,no\n",
        "user,opt_out\n\u200eann\u200b,yes\n",
        '{"user": "ann", "opt_out": true, "opt_out": false}',
        '[{"user": " ann ", "optOut": true, "do_not_ask": false}]',
    ],
)
def test_an_opt_out_is_applied(people, content):
    assert people(content) == {"ann": Person(opt_out=True)}


@pytest.mark.parametrize("user", ["total", "None", "nan", "Baker, Ann"])
def test_an_odd_name_is_still_a_person(people, user):
    assert people(f'user,opt_out\n"{user}",1\n')[user].opt_out


@pytest.mark.parametrize(
    "content, cause",
    [
        ("user,id,opt_out\nann,17,yes\n", r"'user' \('ann'\) and 'id' \('17'\)"),
        ("ID,Email,Opt out\n1,ann@bake.example,yes\n", "could each be the user"),
        ("user,paused\nann,yes\n", "may be a rule"),
        ("user,Abwesend\nann,ja\n", "may be a rule"),
        ("user,state\nann,On leave\n", "may be a rule"),
        ("user,away_from,home_again\nann,2025-08-01,2025-08-15\n", "may be a rule"),
        ("user,max_questions\nann,2\n", "may be a rule"),
        ("user,name,\nann,Ann,yes\n", "may be a rule"),
        ('{"user": "ann", "rules": {"opt_out": true}}', "may be a rule"),
        ("user,away_untill\nann,soon\n", "is it away_until"),
        ("user\nann\n", "no rule"),
        ("ann,yes\nuser,opt_out\nbo,yes\n", "a rule for 'ann' above its header"),
        ("user,groups\nann,mods\nuser,opt_out\nbo,yes\n", "line 3: this row names other columns"),
        ('user,opt_out\n"ann, bo",yes\n', "several people"),
        ("user,opt_out\n1.23457E+17,yes\n", "rounded by a spreadsheet"),
        ("user,away_from,away_until,away_to\nann,2025-08-01,2025-08-02,2025-08-14\n", "do not pair up"),
        ('{"user": "ann", "groups": {"mods": true}}', "must be a list"),
        ('["ann"]', "expected an object"),
    ],
    ids=lambda value: value[:24],
)
def test_what_may_be_a_rule_is_never_passed_over(people, content, cause):
    with pytest.raises(CqaError, match=cause):
        people(content)


def test_a_column_that_only_describes_is_ignored(people, caplog):
    assert people("user,cap,Department,Reputation\nann,2,Back office,310\n") == {"ann": Person(cap=2)}
    assert "ignored Department, Reputation" in caplog.text


def test_absences(people):
    assert people("user,away_from,away_to\nann,2025-08-01,2025-08-14\n")["ann"].absences == [AUGUST]
    twice = people("user,away_from,away_until,away_from,away_until\nann,2025-08-01,2025-08-14,2025-09-01,\n")
    assert twice["ann"].absences == [AUGUST, (date(2025, 9, 1), date.max)]


@pytest.mark.parametrize(
    "start, end", [("2025-08-01", "2025-08-14T00:00:00+02:00"), ("2025-08-01T23:00:00-08:00", "14 Aug 2025 01:00 JST")]
)
def test_a_day_is_away_in_the_zone_it_was_written_in(people, start, end):
    assert people(f"user,away_from,away_until\nann,{start},{end}\n")["ann"].absences == [AUGUST]


def test_the_lowest_cap_holds(people):
    ann = people("user,daily_cap,Weekly cap,weekly_cap\nann,1,9,4\nann,3,,\n")["ann"]
    assert (ann.daily_cap, ann.weekly_cap) == (1, 4)


def test_parquet(tmp_path):
    columns = {"user": [17.0], "opt_out": [None], "away_until": [AUGUST[1]], "groups": [["Mods", "staff"]]}
    parquet.write_table(pyarrow.table(columns), tmp_path / "p.parquet")
    assert read_people(tmp_path / "p.parquet") == {
        "17": Person(absences=[(date.min, AUGUST[1])], groups={"mods", "staff"})
    }


COLUMNS = st.sampled_from(["opt_out", "opt out", "id", "name", "notes", "away_to", "cap", "groups", "email", "x", ""])
CELLS = st.sampled_from(["", "no", "yes", "0", "ann", "NA", "2025-08-14", '"', "user"])


@given(st.lists(st.tuples(COLUMNS, CELLS), max_size=4), st.randoms(use_true_random=False))
def test_no_other_column_undoes_an_opt_out(people, others, random):
    columns = [("user", "ann"), ("opt_out", "yes"), *others]
    random.shuffle(columns)
    try:
        assert people("\n".join(map(",".join, zip(*columns, strict=True))))["ann"].opt_out
    except CqaError as error:
        assert "people" in str(error)


@pytest.mark.parametrize("row", ["ann\tyes", "ann yes", "ann and bob,yes", "@ann @bob,yes"])
def test_a_row_that_runs_its_cells_or_people_together_is_refused(people, row):
    with pytest.raises(CqaError, match="line 2"):
        people(f"user,opt_out\n{row}\n")


def test_a_column_of_notes_needs_no_warning(people, caplog):
    assert people("user,opt_out,notes\nann,yes,on leave\n")["ann"].opt_out and not caplog.text
