import copy
import json
import random
import zlib
from datetime import timedelta

import numpy as np
import pytest

from cqa_runtime.formats.dates import parse_date
from cqa_runtime.store import folder
from cqa_runtime.support.errors import CqaError
from cqa_train.corpus import Corpus
from cqa_train.evaluation import protocol
from cqa_train.evaluation.baselines import KEYWORDS, SENTENCES, Baselines, Setting
from cqa_train.evaluation.evaluate import evaluate
from cqa_train.evaluation.metrics import average_precision, calibration_error, calibration_report, compare, mean_ranks
from cqa_train.evaluation.protocol import Period, after_waiting, mornings, scorable, split_by_time
from cqa_train.evaluation.routers import back_test
from cqa_train.evaluation.scoreboard import Candidates, WithSecondRound
from cqa_train.evaluation.searches import KeywordSearch, VectorSearch, sentence_vectors
from cqa_train.methods.router import borrowing
from cqa_train.vectors.pretrained import ENGLISH
from examples.community import make_threads
from support import PLAIN_ROUTER, SMALL_CNN, cli, read_lines, write_lines


class WordHashes:
    """Stands in for a sentence encoder."""

    size = 32

    def encode(self, texts, limit):
        buckets = [[zlib.crc32(word.encode()) % self.size for word in text.split()] for text in texts]
        counts = np.array([np.bincount(row, minlength=self.size) for row in buckets])
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)


@pytest.fixture
def corpus_of(tmp_path):
    return lambda threads: Corpus.read([write_lines(tmp_path / "t.jsonl", threads)])


@pytest.fixture
def period_of(corpus_of):
    return lambda threads, start: Period({t.id: t for t in corpus_of(threads).threads}, parse_date(start))


def thread(number, day, *answers, **fields):
    replies = [{"user": user, "created": f"2024-01-{when:02}T12:00:00"} for user, when in answers]
    return {"id": number, "title": f"t{number}", "created": f"2024-01-{day:02}T09:00:00", "answers": replies} | fields


def test_ties_share_the_mean_of_their_ranks():
    scores = np.array([[5, 5, 9, 1], [5, 5, 9, 1]])
    assert mean_ranks(scores, np.array([0, 0]), np.array([[1, 1, 1, 1], [1, 1, 0, 1]], bool)).tolist() == [2.5, 1.5]
    result = compare({"ours": [1, 1.5, 10, 11], "weak": [20] * 4, "fair": [2] * 4}, ["weak", "fair"], "mrr")
    best, table = result["best_baseline"], result["methods"]
    assert (best, table["ours"]["top1"], table["ours"]["hit10"]) == ("fair", 0.25, 0.75)
    assert table["ours"]["mrr"] == pytest.approx((1 + 1 / 1.5 + 1 / 10 + 1 / 11) / 4)
    assert table["weak"]["difference"]["mrr"]["interval"] == pytest.approx([-0.45, -0.45])


def test_differences_are_paired():
    steady_lead = {"ours": [1, 2] * 20, "baseline": [4 / 3, 4] * 20}
    ours = compare(steady_lead, ["baseline"], "mrr")["methods"]["ours"]
    assert ours["difference"]["mrr"]["interval"] == pytest.approx([0.25, 0.25])
    assert ours["intervals"]["mrr"] == pytest.approx(0.75 + np.array([-1.96, 1.96]) * 0.25 / 40**0.5, abs=0.015)


def test_the_brier_score_and_its_constant_per_rank():
    confidence, answered, places = np.array([0.9, 0.2, 0.5, 0.1]), np.array([1, 0, 0, 0]), np.array([0, 1, 0, 1])
    result = calibration_report(confidence, answered, places)
    assert result["brier"] == pytest.approx((0.01 + 0.04 + 0.25 + 0.01) / 4)
    assert result["brier_of_constant"] == pytest.approx((0.25 + 0 + 0.25 + 0) / 4)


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
    assert [[case.expert for case in day.cases] for day in mornings(split.test)] == [[None], [None, "late"]]
    assert all(answer.user != "late" for known in split.test.past().threads for answer in known.answers)


def test_a_history_that_ends_unanswered_is_tested_from_its_last_scorable_day(corpus_of):
    threads = [thread(n, n + 1, *([("old", n + 1)] if n < 15 else [])) for n in range(20)]
    split = split_by_time(corpus_of(threads))
    assert split.test.start == parse_date("2024-01-15") and len(scorable(mornings(split.test))) == 1
    with pytest.raises(CqaError, match="run from 2024-01-05 to 2024-01-05"):
        split_by_time(corpus_of([thread(n, 5, ("old", 5)) for n in range(20)]))


def test_which_questions_have_waited(period_of, monkeypatch):
    def asked_at_nine(key, *answers, **fields):
        replies = [{"user": user, "created": f"2024-01-10T{time}"} for user, time in answers]
        return thread(key, 10, **fields) | {"answers": replies}

    threads = [
        thread("past", 1, ("old", 1)),
        asked_at_nine("quick", ("today", "14:59:59")),
        asked_at_nine("slow", ("old", "15:00:00")),
        asked_at_nine("bumped", ("me", "10:00:00"), ("today", "16:00:00"), asker="me"),
        asked_at_nine("ownerless", (None, "10:00:00"), ("old", "16:00:00")),
        asked_at_nine("by a newcomer", ("new", "16:00:00")),
        asked_at_nine("never"),
        asked_at_nine("no time of day", ("old", "16:00:00"), created="2024-01-10"),
    ]
    period = period_of(threads, "2024-01-10")
    (moment,) = after_waiting(period)
    assert moment.now == parse_date("2024-01-10T15:00:00")
    assert {case.id: case.expert for case in moment.cases} == {"slow": "old", "bumped": "today"}
    assert all(case.question.waited == 6 and not case.question.answers for case in moment.cases)
    monkeypatch.setattr(protocol, "MOST_WAITED", 1)
    assert len(scorable(after_waiting(period))) == 1


def test_baselines_against_hand_worked_scores(period_of):
    threads = [thread(0, 1, ("a", 1), title="rye"), thread(1, 8, ("b", 8), ("a", 30), title="oat")]
    threads += [thread(n, 9) for n in range(2, 10)] + [thread(10, 15, ("a", 15), title="rye")]
    period = period_of(threads, "2024-01-15")
    vectors = np.array([[0.6, 0.8], [0.8, 0.6], *[[1, 0]] * 9])
    baselines = Baselines(period, {KEYWORDS: KeywordSearch(period.threads.values()), SENTENCES: VectorSearch(vectors)})
    settings = [Setting(), Setting(half_life=7), Setting(KEYWORDS, 50, 1), Setting(KEYWORDS, 50, 1, 30, 0.5)]
    settings += [Setting(SENTENCES, 50, 3), Setting(SENTENCES, 1, 3)]
    most, lately, bm25, recent, by_meaning, nearest = (
        scores[0] for scores in baselines.scores(scorable(mornings(period)), settings)
    )
    activity = 2 ** (-np.array([13.5, 6.5]) / 7)
    assert most.tolist() == [1, 1] and lately == pytest.approx(activity)
    assert bm25 == pytest.approx([np.log(1 + 9.5 / 1.5), 0])
    assert recent == pytest.approx(np.array([1.001, 0.001]) * activity**0.5)
    assert by_meaning == pytest.approx([0.6**3, 0.8**3]) and nearest == pytest.approx([0, 0.8**3])


def test_baselines_learn_that_those_who_passed_a_question_by_do_not_answer_it(period_of):
    threads = [thread("first", 1, ("busy", 1), ("slow", 1))]
    for day in range(2, 6):
        threads += [thread(f"easy{day}-{n}", day, ("busy", day)) for n in range(1 + (day == 2))]
        threads.append(thread(f"hard{day}", day, ("slow", day + 20)))
    period = period_of(threads, "2024-01-02")
    baselines, cases = Baselines(period, {}), scorable(after_waiting(period))
    (scores,) = baselines.scores(cases[:1], [Setting(passed_by=0.5)])
    assert scores.tolist() == [[3 * 0.5, 1]] and baselines.tune(cases)["most-answers"].passed_by == 0.25


def test_the_busiest_three_are_those_of_late(period_of):
    threads = [thread(f"old{n}", 1, created="2023-01-01") | {"answers": [{"user": "retired"}]} for n in range(9)]
    threads += [thread(f"{user}{n}", 2, (user, 2)) for user in "abc" for n in range(2)] + [thread("d", 2, ("d", 2))]
    threads += [thread(f"test-{user}", 9, (user, 9)) for user in ("a", "d", "retired")]
    period = period_of(threads, "2024-01-09")
    assert Baselines(period, {}).is_among_busiest(scorable(mornings(period))).tolist() == [True, False, False]


def test_a_second_round_leaves_out_the_leaders_first_three(period_of):
    threads = [thread(user, day, (user, day)) for day, user in enumerate("abcde", 1)]
    period = period_of([*threads, thread("found", 9, ("b", 9)), thread("missed", 9, ("e", 9))], "2024-01-09")
    (chunk,), board = Candidates(period).chunks(scorable(mornings(period))), WithSecondRound("leader")
    board.record("leader", chunk, np.array([[5, 4, 3, 2, 1]] * 2))
    board.record("other", chunk, np.array([[9, 9, 9, 1, 2]] * 2))
    assert board.ranks == {"leader": [2, 5], "other": [2, 4]} and board.second_round == {"leader": [2], "other": [1]}


@pytest.mark.parametrize(("day", "pretrained"), [("2025-02-20", "none"), ("2025-02-24", ENGLISH)])
def test_nothing_after_a_morning_changes_that_days_ranks(day, pretrained, tmp_path, monkeypatch):
    """On the first day of test, the last week's votes also meet training. With an encoder, answers' text is read."""
    monkeypatch.setattr(borrowing, "_MOST_ENGLISH_WORDS", 100)
    monkeypatch.setattr(
        "cqa_train.evaluation.evaluate._baseline_vectors", lambda split, _: sentence_vectors(split, WordHashes())
    )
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
                answer.update(user=chance.choice([*people, "aaa-new"]), text=chance.choice(original)["title"])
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
            settings=SMALL_CNN | {"pretrained": pretrained, "epochs": 2},
            caps=[],
            **cuts,
        )
        today = {t["id"] for t in original if t["created"][:10] == day}
        return [line for line in lines if line.id in today], [line for line in lines if line.id not in today]

    (today, others), (today_again, others_again) = ranks(original), ranks(changed)
    assert len(today) >= 30 and len({line.rank for line in today}) > 5
    assert "sentences-recent" in {line.method for line in today}
    assert today == today_again and others != others_again


def test_nothing_after_six_hours_changes_the_ranks_of_a_question_that_waited(router_home, history, corpus_of):
    model, chance = folder.load(router_home / "model"), random.Random(0)
    start = model.manifest.date
    moment = start + timedelta(days=2, hours=15)
    people = sorted({answer["user"] for t in history for answer in t["answers"]})

    def at(hours):
        return (moment + timedelta(hours=hours)).isoformat()

    def posts(name, asked, answered, count, votes=0):
        return [
            {"id": f"{name}{n}", "title": chance.choice(history)["title"], "created": at(asked)}
            | {"answers": [{"user": chance.choice(people), "created": at(answered), "votes": votes}]}
            for n in range(count)
        ]

    def ranks(threads):
        split = split_by_time(corpus_of(history + threads), test_from=start)
        found = back_test(split, {"router": model}, [], 0, sentence_vectors(split, WordHashes())).ranks_after_waiting
        return [line for line in found if line.id.startswith("waiting")]

    waiting, earlier = posts("waiting", -6, 3, 15, votes=5), posts("earlier", -50, -49, 20)
    for t in earlier:
        t["answers"].append({"user": chance.choice(people), "created": at(-48), "votes": 1})
    changed = copy.deepcopy(waiting + earlier)
    for t in changed:
        t["answers"][0]["votes"] += 40
        t["answers"] += [{"user": user, "created": at(0), "votes": -1} for user in (chance.choice(people), "aaa-new")]
    answered_then = posts("recent", -1, 0, 30)
    still_open = [t | {"answers": []} for t in answered_then]
    answered_before = [t | {"answers": [t["answers"][0] | {"created": at(-0.01)}]} for t in answered_then]
    from_that_moment = answered_then + posts("asked then", 0, 0.1, 30) + posts("late", 9, 20, 5)

    original = ranks(waiting + earlier + still_open)
    assert len(original) >= 15 * 7 and len({line.rank for line in original}) > 5
    assert ranks(changed + from_that_moment) == original
    just_before = ranks(waiting + earlier + answered_before)
    assert {line.method for line in set(just_before) - set(original)} == {line.method for line in original}


def test_the_command(tmp_path):
    threads = write_lines(tmp_path / "t.jsonl", make_threads())
    outputs = ["--report", "r.json", "--ranks", "ranks.jsonl"]
    process = cli("cqa-eval", threads, *outputs, "--set", "pretrained=none", cwd=tmp_path)
    report, ranks = json.loads((tmp_path / "r.json").read_text()), read_lines(tmp_path / "ranks.jsonl")
    text = " ".join(process.stdout.split())
    assert text.startswith(report["verdict"]["finding"]) and "sentences-recent was left out" in text
    assert "Wrote r.json, ranks.jsonl. Next, train on the whole history: cqa-train" in process.stderr
    assert (report["questions"], report["left_out"]) == (60, 0) and "router (frozen)" in text
    assert list(report["methods"]) == [
        "router",
        "router (experts)",
        "most-answers",
        "most-answers-lately",
        "bm25",
        "bm25-recent",
    ]
    assert len(ranks) == len(report["methods"]) * 60 and list(ranks[0]) == ["id", "method", "expert", "rank"]
    mrr = np.mean([1 / line["rank"] for line in ranks if line["method"] == "router"])
    assert report["methods"]["router"]["mrr"] == pytest.approx(mrr) and mrr > 0.85
    assert report["pools"]["chance"]["pool_of_10"] == pytest.approx(0.1)
    assert report["load"][0]["top1"] == report["methods"]["router"]["top1"] and report["load"][-1]["most_in_a_day"] == 1


def test_twenty_threads_get_a_report_and_a_warning(tmp_path, caplog):
    report, _ = evaluate([write_lines(tmp_path / "t.jsonl", make_threads(20))], settings=PLAIN_ROUTER)
    assert report["verdict"]["outcome"] == "too_small" and "too small to tell" in caplog.text


def test_answer_rankers_are_compared_on_threads_with_a_clear_best(tmp_path):
    threads = make_threads(300)
    methods = ["answers", "bow", "doc2vec", "deepwalk"]
    report, _ = evaluate([write_lines(tmp_path / "t.jsonl", threads)], methods, settings=PLAIN_ROUTER)
    contested = [t for t in threads if t["created"] >= f"{report['test_from']:%Y-%m-%d}" and len(t["answers"]) > 1]
    earliest = np.mean([t["answers"][0]["votes"] >= 3 for t in contested])
    assert report["questions"] == len(contested) and report["methods"]["earliest-first"]["top1"] == pytest.approx(
        earliest
    )
    assert report["methods"]["answers"]["top1"] > 0.9
