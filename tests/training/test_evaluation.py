import copy
import json
import random

import numpy as np
import pytest

from cqa_runtime.formats.dates import parse_date
from cqa_train.corpus import Corpus
from cqa_train.evaluation.baselines import Baselines, Setting
from cqa_train.evaluation.evaluate import evaluate
from cqa_train.evaluation.metrics import average_precision, calibration_error, compare, mean_ranks
from cqa_train.evaluation.protocol import Period, replay, split_by_time
from cqa_train.evaluation.topics import fragile_topics
from examples.community import make_threads
from support import SMALL_CNN, cli, read_lines, write_lines


def thread(number, day, *answers, **fields):
    replies = [{"user": user, "created": f"2024-01-{when:02}T12:00:00"} for user, when in answers]
    return {"id": number, "title": f"t{number}", "created": f"2024-01-{day:02}T09:00:00", "answers": replies} | fields


def test_ties_share_the_mean_of_their_ranks():
    scores = np.array([[5, 5, 9, 1], [5, 5, 9, 1]])
    assert mean_ranks(scores, np.array([0, 0]), np.array([[1, 1, 1, 1], [1, 1, 0, 1]], bool)).tolist() == [2.5, 1.5]
    best, table = compare({"ours": [1, 1.5, 10, 11], "weak": [20] * 4, "fair": [2] * 4}, ["weak", "fair"], "mrr")
    assert (best, table["ours"]["top1"], table["ours"]["hit10"]) == ("fair", 0.25, 0.75)
    assert table["ours"]["mrr"] == pytest.approx((1 + 1 / 1.5 + 1 / 10 + 1 / 11) / 4)
    assert table["weak"]["difference"]["mrr"]["interval"] == pytest.approx([-0.45, -0.45])


def test_other_measures():
    assert (
        average_precision([False, True, True]) == pytest.approx((1 / 2 + 2 / 3) / 2) and average_precision([False]) == 0
    )
    assert calibration_error(np.repeat([0.2, 0.9], 50), np.tile([1, 0], 50)) == pytest.approx((0.3 + 0.4) / 2)


def test_the_split_and_who_is_a_candidate(tmp_path):
    threads = [thread(n, n + 1, ("old", n + 1)) for n in range(17)]
    threads[0]["answers"].append({"user": "late", "created": "2024-01-19T01:00:00"})
    threads += [
        thread(17, 18, ("own", 18), asker="own"),
        thread(18, 19, ("late", 19)),
        thread(19, 20, ("own", 20)),
        thread(20, 20, ("late", 20)),
    ]
    split = split_by_time(Corpus.read([write_lines(tmp_path / "t.jsonl", threads)]))
    assert (split.dev.start, split.test.start) == (parse_date("2024-01-17"), parse_date("2024-01-19"))
    assert [day.experts for day in replay(split.test)] == [[None], [None, "late"]]
    assert all(answer.user != "late" for known in split.test.past().threads for answer in known.answers)


def test_baselines_against_hand_worked_scores(tmp_path):
    threads = [thread(0, 1, ("a", 1), title="rye"), thread(1, 8, ("b", 8), ("a", 30), title="oat")]
    threads += [thread(n, 9) for n in range(2, 10)] + [thread(10, 15, ("a", 15), title="rye")]
    corpus = Corpus.read([write_lines(tmp_path / "t.jsonl", threads)])
    period = Period({t.id: t for t in corpus.threads}, parse_date("2024-01-15"))
    day = next(replay(period))
    settings = [Setting(), Setting(half_life=7), Setting(50, 1), Setting(50, 1, 30, 0.5)]
    most, lately, bm25, recent = (
        s[0] for s in Baselines(period, {"a": 0, "b": 1}).scores(day, day.questions, settings)
    )
    activity = 2 ** (-np.array([13.5, 6.5]) / 7)
    assert most.tolist() == [1, 1] and lately == pytest.approx(activity)
    assert bm25 == pytest.approx([np.log(1 + 9.5 / 1.5), 0])
    assert recent == pytest.approx(np.array([1.001, 0.001]) * activity**0.5)


@pytest.mark.parametrize("day", ["2025-02-20", "2025-02-24"])
def test_nothing_after_a_morning_changes_that_days_ranks(day, tmp_path):
    """The first is the first day of test, on which the last week's votes also meet training."""
    original, chance = make_threads(360, days=60), random.Random(0)
    people = sorted({answer["user"] for t in original for answer in t["answers"]})
    for t in original:  # Noise, so that ranks are spread out and any leak would move some.
        for answer in t["answers"]:
            answer["user"] = chance.choice(people) if chance.random() < 0.6 else answer["user"]
    changed, week_before = copy.deepcopy(original), str(np.datetime64(day) - 7)
    for t in changed:
        if t["created"][:10] == day:
            t["answers"].append({"user": "stranger", "text": "rye " * 9, "votes": -5, "created": t["created"]})
            continue
        if t["created"] > day:
            t.update(title="leak rye leak", body="kimchi", tags=["leak"], asker=chance.choice(people))
        for answer in t["answers"]:
            if answer["created"] >= week_before:
                answer.update(votes=chance.randrange(50), accepted=chance.random() < 0.3)
            if answer["created"] >= day:
                answer.update(user=chance.choice([*people, "aaa-new"]), text="leak")
        t["answers"].append(
            {
                "user": chance.choice(people),
                "votes": 99,
                "accepted": True,
                "created": max(day, t["created"]) + "T00:00:00Z" * (t["created"] < day),
            }
        )

    def ranks(threads):
        cuts = {"dev_from": parse_date("2025-02-12"), "test_from": parse_date("2025-02-20")}
        _, lines = evaluate(
            [write_lines(tmp_path / "t.jsonl", threads)],
            ["q-user-cnn"],
            settings=SMALL_CNN | {"epochs": 2},
            caps=[],
            **cuts,
        )
        today = {t["id"] for t in original if t["created"][:10] == day}
        return [line for line in lines if line.id in today], [line for line in lines if line.id not in today]

    (today, others), (today_again, others_again) = ranks(original), ranks(changed)
    assert len(today) >= 30 and len({line.rank for line in today}) > 5
    assert today == today_again and others != others_again


def test_the_command(tmp_path):
    threads = write_lines(tmp_path / "t.jsonl", make_threads())
    table = cli("cqa-eval", threads, "--report", "r.json", "--ranks", "ranks.jsonl", cwd=tmp_path).stdout
    report, ranks = json.loads((tmp_path / "r.json").read_text()), read_lines(tmp_path / "ranks.jsonl")
    assert (report["questions"], report["left_out"]) == (60, 0) and "router (frozen)" in table
    assert list(report["methods"]) == ["router", "most-answers", "most-answers-lately", "bm25", "bm25-recent"]
    assert len(ranks) == 5 * 60 and list(ranks[0]) == ["id", "method", "expert", "rank"]
    mrr = np.mean([1 / line["rank"] for line in ranks if line["method"] == "router"])
    assert report["methods"]["router"]["mrr"] == pytest.approx(mrr) and mrr > 0.85
    assert report["pools"]["chance"]["pool_of_10"] == pytest.approx(0.1)
    assert report["load"][0]["top1"] == report["methods"]["router"]["top1"] and report["load"][-1]["most_in_a_day"] == 1


def test_answer_rankers_are_compared_on_threads_with_a_clear_best(tmp_path):
    threads = make_threads(300)
    report, _ = evaluate([write_lines(tmp_path / "t.jsonl", threads)], ["answers", "bow", "doc2vec", "deepwalk"])
    contested = [t for t in threads if t["created"] >= f"{report['test_from']:%Y-%m-%d}" and len(t["answers"]) > 1]
    earliest = np.mean([t["answers"][0]["votes"] >= 3 for t in contested])
    assert report["questions"] == len(contested) and report["methods"]["earliest-first"]["top1"] == pytest.approx(
        earliest
    )
    assert report["methods"]["answers"]["top1"] > 0.9


def test_fragile_topics(tmp_path):
    threads = [thread(n, 1, ("gone", 1), tags=["orphan"]) for n in range(5)]
    recent = {"created": "2024-09-01"}
    threads += [
        {"id": f"s{n}", "title": "x", "tags": ["solo"], "answers": [{"user": "one"}]} | recent for n in range(6)
    ]
    threads += [
        {"id": f"m{n}", "title": "x", "tags": ["safe"], "answers": [{"user": f"u{n % 3}"}]} | recent for n in range(6)
    ]
    rows = fragile_topics(Corpus.read([write_lines(tmp_path / "t.jsonl", threads)]).threads)
    assert [(row["topic"], row["risk"]) for row in rows] == [
        ("solo", "rests on one person"),
        ("orphan", "nobody active"),
    ]
