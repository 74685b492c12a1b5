import pytest

from cqa_runtime import CqaError, import_threads


def test_an_account_named_like_a_bot_is_flagged(imported, tmp_path):
    names = ["help-bot", "triage_Agent", "DocsBot", "Support Team", "Talbot", "reagent", "Agent Smith"]
    rows = [f"{n},Q{n},2024-01-01 10:00,{name},2024-01-01 12:00" for n in range(8) for name in names]
    (tmp_path / "t.csv").write_text("\n".join(["id,title,created,answerer,answered", *rows]))
    assert set(imported(tmp_path / "t.csv")[1].likely_bots) == set(names[:4])


def test_an_auto_reply_is_flagged_and_can_be_dropped(imported, tmp_path):
    rows = [
        f"{n},Q{n},2024-01-01 10:00,{user},2024-01-01 {time}"
        for n in range(8)
        for user, time in (("autohelp", "10:01"), ("sam", "12:00"))
    ]
    (tmp_path / "t.csv").write_text("\n".join(["id,title,created,answerer,answered", *rows]))
    assert list(imported(tmp_path / "t.csv")[1].likely_bots) == ["autohelp"]
    _, summary = imported(tmp_path / "t.csv", bots=["AutoHelp", "typo"])
    assert (summary.answers, summary.likely_bots) == (8, {}) and "--bot typo matches nobody." in summary.notes


def test_a_lone_maintainer_is_not_flagged(imported, saved):
    rows = [f"{n},Q{n},sam,Answer {n}" for n in range(20)]
    assert imported(saved("t.csv", "\n".join(["id,title,answerer,answer", *rows])))[1].likely_bots == {}


@pytest.fixture
def desk(saved):
    rows = [
        "1,A,71,Helper,Front Desk",
        "2,B,72,kim,Kim",
        "3,C,73,kim2,Kim",
        "4,D,Robot@desk.example,,",
        "5,E,74,lee,helper",
    ]
    return saved("t.csv", "\n".join(["id,title,agent id,agent login,agent name", *rows]))


@pytest.mark.parametrize(
    "name, silenced",
    [("d:71", 0), ("71", 0), ("@HELPER", 0), ("helper", 0), ("front  desk", 0), ("kim", 1), ("robot@DESK.example", 3)],
)
def test_a_bot_is_named_as_any_person_is(imported, desk, name, silenced):
    threads, _ = imported(desk, site="d", bots=name)
    assert [place for place, thread in enumerate(threads) if "answers" not in thread] == [silenced]


def test_an_ambiguous_bot_is_an_error_that_lists_the_ids(saved, tmp_path):
    source = saved("t.csv", "id,title,agent id,agent name\n1,A,71,Kim\n2,B,72,Kim")
    with pytest.raises(CqaError, match="71, 72"):
        import_threads(str(source), tmp_path / "out.jsonl", bots="Kim")
    assert not (tmp_path / "out.jsonl").exists()
