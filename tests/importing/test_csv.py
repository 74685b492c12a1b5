import json
import zipfile

import pytest

from cqa_runtime import CqaError
from cqa_runtime.formats.threads import read_merged
from cqa_runtime.importers.base import SourceOptions


def test_any_csv(imported, tmp_path):
    rows = [
        "Tickets",
        "No;Problem;Opened;Fixer;Likes",
        "1;Printer;25/03/2024;Sam@mail.example;2",
        "1;Printer;25/03/2024;lee;",
        "2;VPN;01/04/2024;;",
    ]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    with pytest.raises(CqaError, match="--column title="):
        imported(tmp_path / "t.csv")
    options = SourceOptions(columns={"id": "No", "title": "problem", "user": "Fixer"})
    (printer, vpn), summary = imported(tmp_path / "t.csv", options=options, site="desk")
    assert [(a.get("user_name"), a.get("votes")) for a in printer["answers"]] == [("Sam", 2), (None, None)]
    assert printer["answers"][1]["user"] == "desk:lee" and "@" not in json.dumps(printer) + " ".join(summary.lines())
    assert vpn == {"id": "desk:2", "title": "VPN", "created": "2024-04-01T00:00:00Z"}
    assert imported(tmp_path / "t.csv", tmp_path / "t.csv", options=options, site="desk")[0] == [printer, vpn]


@pytest.fixture
def table(imported, saved):
    def run(*lines, **columns):
        return imported(saved("t.csv", "\n".join(lines)), options=SourceOptions(columns=columns))[0]

    return run


def users(thread):
    return [answer["user"] for answer in thread.get("answers", [])]


@pytest.mark.parametrize(
    "rows, cause",
    [
        (["1.23457E+12,Jam,kim,2024-03-01,sam"], "line 2: .*rounded by a spreadsheet"),
        (["1,Jam,kim,2024-03-01,4.5E+15"], "rounded by a spreadsheet"),
        (
            ["7,Jam,kim,2024-03-01,sam", "7,VPN,kim,2024-03-02,lee"],
            "line 3: the id 7 is also on line 2.*title and date",
        ),
        (["7,Jam,,,sam", "7,VPN,,,lee"], "another title"),
        (["7,Jam,kim,2024-03-01,sam", "7,Jam,ana,2024-03-02,lee"], "asker and date"),
    ],
)
def test_different_tickets_with_one_id_are_refused(table, rows, cause):
    with pytest.raises(CqaError, match=cause):
        table("id,title,requester,created,assignee", *rows)


def test_an_edited_title_is_one_ticket_and_a_bad_id_can_be_set_aside(table):
    header = "id,title,created,assignee"
    assert len(table(header, "7,Jam,2024-03-01 09:10,sam", "7,Paper jam,2024-03-01 09:10,sam")) == 1
    assert len(table(header, "1.2E+12,Jam,2024-03-01,sam", "1.2E+12,VPN,2024-03-02,sam", id="")) == 2


def test_rival_columns_are_asked_about_only_if_they_differ(table):
    header = "title,score,answerer,score,Subject,Summary"
    with pytest.raises(CqaError, match='line 2: .*"votes=score#1" or --column "votes=score#2"'):
        table(header, "Rye,12,sam,-5,a,b")
    assert table(header, "Rye,12,sam,-5,a,b", votes="score#2")[0]["answers"][0]["votes"] == -5
    assert table(header, "Rye,3,sam,3,a,b")[0]["answers"][0]["votes"] == 3
    for header, both in [
        ("Subject,Summary,Assignee", "Subject and Summary"),
        ("Subject,Agent,Assignee", "Assignee and Agent"),
    ]:
        with pytest.raises(CqaError, match=both):
            table(header, "Rye,lee,sam")


def test_jira(table):
    (thread,) = table(
        "Summary,Issue key,Issue id,Resolution,Assignee,Assignee Id,Reporter,Creator,Resolved,Votes,Labels,Labels,Comment,Comment",
        "Cold oven,OV-1,100,Done,Sam Lee,5b10,Kim,Ana,06/Mar/24 1:05 PM,0,gas,urgent,"
        "05/Mar/24 11:00 AM;5b77;Check the valve; then the hose,06/Mar/24 8:00 AM;5b10;Swapped it",
    )
    assert (thread["id"], thread["asker"], thread["tags"]) == ("OV-1", "Kim", ["gas", "urgent"])
    assert [(a["user"], a["text"], a["created"], a.get("accepted")) for a in thread["answers"]] == [
        ("5b77", "Check the valve; then the hose", "2024-03-05T11:00:00Z", None),
        ("Sam Lee", "Swapped it", "2024-03-06T08:00:00Z", True),
    ]
    fixed, explained = table("Summary,Assignee,Resolution", "A,sam,Fixed", "B,sam,Relit the pilot")
    assert [ticket["answers"][0].get("text") for ticket in (fixed, explained)] == [None, "Relit the pilot"]


@pytest.mark.parametrize("column", ["Assignee", "Answerer"])
@pytest.mark.parametrize(
    "cell, people",
    [
        *(
            (nobody, [])
            for nobody in ["Unassigned", "(none)", "NOT ASSIGNED", "--", "nobody@a.example", "ui@oven.bugs"]
        ),
        ("Unassigned <desk@a.example>", []),
        ("@sam @lee", ["@sam", "@lee"]),
        ("Nan", ["Nan"]),
        ("sam, lee", ["sam", "lee"]),
        ("Sam Lee; Unassigned; Kim Park", ["Sam Lee", "Kim Park"]),
        ("Sam Lee, Kim Park", ["Sam Lee", "Kim Park"]),
        ("Sam and Kim", ["Sam", "Kim"]),
        ("['Sam', 'Kim']", ["Sam", "Kim"]),
        ("Ana, Kim", ["Ana", "Kim"]),
        ("Lee, Sam", ["Lee, Sam"]),
        ("Lee, Sam; Park, Kim", ["Lee, Sam", "Park, Kim"]),
    ],
)
def test_who_a_cell_names(table, column, cell, people):
    assert users(table(f"id,title,{column}", f'1,Jam,"{cell}"', "2,VPN,Ana")[0]) == people


def test_a_column_named_in_the_plural_lists_people(table):
    assert users(table("title,Assignees", 'Jam,"Lee, Sam"')[0]) == ["Lee", "Sam"]


def test_addresses_become_one_hash_however_they_are_written(table):
    both, one = table("id,title,assignee", '1,A,"sam@a.example, kim@a.example"', '2,B,"Lee, Sam <SAM@a.example>"')
    assert users(both)[:1] == users(one) and len(set(users(both))) == 2 and "a.example" not in json.dumps([both, one])
    assert [answer["user_name"] for answer in both["answers"] + one["answers"]] == ["sam", "kim", "Lee, Sam"]


@pytest.mark.parametrize("customer", ["User", "User ID", "Username", "Customer"])
@pytest.mark.parametrize("agent", ["Assigned to", "Resolved by", "Answered by"])
def test_the_customer_is_not_the_expert(table, customer, agent):
    (thread,) = table(f"Subject,{customer},{agent}", "Jam,kim,sam")
    assert (thread["asker"], users(thread), thread["answers"][0].get("user_name")) == ("kim", ["sam"], None)


@pytest.mark.parametrize("staff", ["Owner", "Technician"])
def test_user_beside_a_vague_column_is_asked_about(table, staff):
    with pytest.raises(CqaError, match=f"User and {staff} differ"):
        table(f"Subject,User,{staff}", "Jam,kim,sam")
    (thread,) = table(f"Subject,User,{staff}", "Jam,kim,sam", user=staff)
    assert (thread["asker"], users(thread)) == ("kim", ["sam"])


def test_a_name_typed_in_two_ways_is_one_person_but_two_ids_are_not(table):
    threads = table("title,assignee", "A,Sam Lee", "B,sam  lee", "C,005aB", "D,005Ab")
    assert list(map(users, threads)) == [["Sam Lee"], ["Sam Lee"], ["005aB"], ["005Ab"]]


def test_names_handles_links_and_categories(table):
    (thread,) = table(
        "Subject,Category,URL,Requester id,Requester name,Customer name,Agent id,Agent login,Agent name",
        "Jam,Printers,https://desk.example/7,1,Kim Park,Acme,2,slee,Sam Lee",
    )
    assert (thread["category"], thread["tags"], thread["url"]) == ("Printers", ["Printers"], "https://desk.example/7")
    (answer,) = thread["answers"]
    assert (thread["asker_name"], answer["user"], answer["user_handle"], answer["user_name"]) == (
        "Kim Park",
        "2",
        "slee",
        "Sam Lee",
    )


@pytest.mark.parametrize("column", ["Assignee", "Agent", "Solved by"])
def test_a_ticket_resolved_twice_credits_the_last_once(table, column):
    rows = ["7,Jam,sam,2024-03-02", "7,Jam,lee,2024-03-09", "7,Jam,sam,2024-03-04"]
    (thread,) = table(f"id,title,{column},resolved", *rows)
    assert [(a["user"], a["created"], a["accepted"]) for a in thread["answers"]] == [
        ("lee", "2024-03-09T00:00:00Z", True)
    ]


def test_a_column_named_closed_may_be_a_flag(table):
    (flagged,) = table("title,Assignee,Closed", "Jam,sam,TRUE")
    (dated,) = table("title,Assignee,Closed,Closed at", "Jam,sam,TRUE,2024-03-02")
    assert [ticket["answers"][0].get("created") for ticket in (flagged, dated)] == [None, "2024-03-02T00:00:00Z"]


def test_the_resolver_comes_before_the_assignee_and_the_repliers(table):
    first, second = table("id,title,Assignee,Resolved by", "1,Jam,sam,lee", "2,VPN,sam,")
    assert (users(first), users(second)) == (["lee"], ["sam"])
    (thread,) = table("id,title,Assignee,Answerer,Reply", "1,Jam,sam,lee,Reboot", "1,Jam,sam,sam,New roller")
    assert [(a["user"], a.get("accepted")) for a in thread["answers"]] == [("lee", None), ("sam", True)]
    assert users(table("id,title,Agent,Reply", "1,Jam,lee,Reboot", "1,Jam,sam,New roller")[0]) == ["lee", "sam"]


@pytest.mark.parametrize(
    "column, no, yes", [("Deleted", "false", "TRUE"), ("deleted_at", "", "2024-03-05"), ("Status", "Open", "Deleted")]
)
def test_deleted_tickets_become_markers(table, column, no, yes):
    kept, gone, untitled = table(f"id,title,assignee,{column}", f"1,Jam,sam,{no}", f"2,Secret,sam,{yes}", f"3,,,{yes}")
    assert "deleted" not in json.dumps(kept)
    assert (gone, untitled) == ({"id": "2", "deleted": True}, {"id": "3", "deleted": True})


def test_deleted_answers_become_markers(table):
    (thread,) = table("id,title,answer id,answerer,answer,deleted", "1,Jam,a,sam,Secret,yes", "1,Jam,b,lee,Reboot,no")
    assert thread["answers"] == [
        {"id": "a", "deleted": True, "user": None},
        {"id": "b", "user": "lee", "text": "Reboot"},
    ]
    part, whole = table(
        "id,title,answerer,answer,deleted", "1,Jam,sam,Secret,1", "1,Jam,lee,Reboot,0", "2,Secret,sam,Secret,1"
    )
    assert (part["answers"][0], whole) == ({"deleted": True, "user": "sam"}, {"id": "2", "deleted": True})


def test_an_ownerless_deleted_answer_does_not_take_its_thread_along(table):
    (thread,) = table("id,title,answerer,answer,deleted", "1,Jam,,Secret,1", "1,Jam,lee,Done,0")
    assert thread["answers"] == [{"deleted": True, "user": None}, {"user": "lee", "text": "Done"}]


def test_a_deleted_ticket_with_no_id_has_the_key_that_it_had(table, tmp_path):
    header, row = "title,requester,created,assignee,deleted", "Secret,kim@a.example,2024-03-01,sam,"
    table(header, row)
    (key,) = read_merged([tmp_path / "out.jsonl"])
    assert table(header, row + "yes") == [{"id": key, "deleted": True}]


def test_a_spreadsheet_is_named_as_one(imported, tmp_path):
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    with pytest.raises(CqaError, match="save it as CSV"):
        imported(tmp_path / "t.xlsx")


@pytest.mark.parametrize("staff", ["Assigned", "Assigned To User", "Support Engineer", "Resolved By Name"])
def test_user_is_not_taken_for_the_expert_beside_a_column_of_staff(imported, saved, staff):
    with pytest.raises(CqaError, match=f'--column "user={staff}"'):
        imported(saved("t.csv", f"id,title,User,{staff}\n1,Jam,customer,sam"))


def test_a_column_that_pandas_numbered_is_a_rival(imported, saved):
    source = saved("t.csv", "id,title,answerer,score,score.1\n1,Jam,sam,1,5")
    with pytest.raises(CqaError, match='--column "votes=score" or --column "votes=score.1"'):
        imported(source)
    (thread,), _ = imported(source, options=SourceOptions(columns={"votes": "score.1"}))
    assert thread["answers"][0]["votes"] == 5


def test_spam_and_hidden_tickets_are_deleted_and_more_placeholders_are_nobody(imported, saved):
    rows = ["1,a,sam,Spam,", "2,b,sam,Open,yes", "3,c,Nobody; OK to take it and work on it,,", "4,d,Not Specified,,no"]
    threads, _ = imported(saved("t.csv", "\n".join(["id,title,assignee,status,hidden", *rows])))
    assert [(thread.get("deleted"), thread.get("answers")) for thread in threads] == [(True, None)] * 2 + [
        (None, None)
    ] * 2


def test_a_name_is_one_person_however_its_accents_are_encoded(imported, saved):
    threads, _ = imported(saved("t.csv", "id,title,assignee\n1,Jam,Zo\u00eb\n2,Rye,ZOE\u0308"))
    assert [thread["answers"][0]["user"] for thread in threads] == ["Zo\u00eb"] * 2
