"""The answer ranker's features, against values worked out by hand or by slow and obvious code."""

import re
from math import log, sqrt

import numpy as np
import pytest
from hypothesis import given, strategies

from cqa_runtime.answers import words as reading
from cqa_runtime.answers.bags import Lexicon
from cqa_runtime.answers.features import FEATURES, PRETRAINED_FEATURES, AnswerFeatures
from cqa_runtime.answers.marks import Marks
from cqa_runtime.answers.records import Records
from cqa_runtime.formats.dates import parse_date
from cqa_runtime.posts.threads import Answer, Thread
from cqa_runtime.store.history import History
from cqa_runtime.store.tables import NO_TIME, StoredThread, microseconds
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.vocabulary import Vocabulary

LEXICON = Lexicon(
    Vocabulary(["<pad>", "<unknown>", "rye", "dough", "salt"]),
    np.array([0, 0, 3, 4, 2], np.float32),
    np.array([[0, 0], [0, 0], [1, 0], [0, 1], [-1, 0]], np.float32),
    np.array([[0, 0], [0, 0], [0, 1], [0, 1], [1, 0]], np.float32),
)
MARKS = {
    Marks.ellipses: r"\.\.+|…",
    Marks.full_stops: r"[.。](?:\s|$)",
    Marks.numbers: r"\d+",
    Marks.capitalised_words: r"\b[A-Z][a-z]",
    Marks.shouted_words: r"\b[A-Z]{3,}",
    Marks.smileys: r"[:;]-?[()DPp]|[\U0001f300-\U0001faff]",
    Marks.mentions: r"(?:^|\s)@\w",
}


def past_thread(day, *answers):
    return StoredThread(id=day, created=parse_date(day), answers=list(answers))


def past():
    """When February's question is asked, only the first of a's answers is judged. It beat its one rival."""
    rival, late = Answer(user="b", votes=1), Answer(user="c", votes=99, created=parse_date("2024-01-20"))
    return History().merged(
        [
            past_thread("2024-01-01", Answer(user="a", votes=6), rival, late),
            past_thread("2024-01-18", Answer(user="a", votes=-9), rival),
            past_thread("2024-02-01", Answer(user="a", votes=50), rival),
        ]
    )


def described(threads, names=(*FEATURES, *PRETRAINED_FEATURES)):
    inputs = AnswerFeatures(names, LEXICON, Records(past()), 200)(threads)
    return [dict(zip(names, row.tolist(), strict=True)) for row in inputs["answer_features"]], inputs["answer_tokens"]


def test_each_feature_has_the_value_worked_out_by_hand():
    text = "<b>Rye</b> dough, dough... NOW! :) @bo has 12 www.x\n\n- `salt`?"
    answers = [
        Answer(user="a", text=text, created=parse_date("2024-02-01T07:00")),
        Answer(user="a", text="salt", created=parse_date("2024-02-01T01:00")),
        Answer(user="q", text="one two three", created=parse_date("2024-02-01T04:00")),
    ]
    thread = Thread(title="rye", body="dough", asker="q", created=parse_date("2024-02-01"), answers=answers)
    other = Thread(title="salt", answers=[Answer(user="a", text="rye dough " * 20), Answer(user=None)])
    (_, ownerless, last, first, askers), tokens = described([other, thread])
    # The last answer has nine words. Its terms are rye, dough and salt, whose weighted vectors sum to (1, 4),
    # and to (2, 7) for the distilled ones.
    turn = {"place": log(3), "within_a_day": 1, "since_question": log(8), "since_previous": log(4), "follows_asker": 1}
    turn |= {"earlier_by_author": log(2), "earlier_by_asker": log(2)}
    record = {"has_record": 1, "author_answers": log(3), "author_answers_60d": log(3), "author_days": log(32)}
    record |= {"author_standing": 1 / 4, "author_proven_standing": 1 / 16, "author_votes": log(7) / 4}
    record |= {"author_liked_share": 1 / 4}
    words = {"length": log(10), "length_over_mean": log(10) - log(8) / 2, "length_over_longest": log(10 / 4)}
    words |= {"distinct_share": 8 / 9, "unknown_share": 5 / 11, "rarity": sqrt(29 / 4), "question_length": log(3)}
    once = """question_marks exclamation_marks ellipses full_stops commas numbers capitalised_words shouted_words
    smileys mentions paragraphs links list_items emphasis"""
    style = dict.fromkeys(once.split(), log(2)) | {"code": log(3), "ends_in_question": 1}
    shared = {"overlap_with_earlier": 4 / 30, "similarity_to_earlier": -1 / sqrt(17)}
    shared |= {"overlap_with_question": sqrt(25 / sqrt(29 * 25 + 1)), "similarity_to_question": 19 / 5 / sqrt(17)}
    shared |= {"overlap_with_title": sqrt(9 / sqrt(29 * 9 + 1)), "similarity_to_title": 1 / sqrt(17)}
    shared |= {
        "meaning_of_earlier": 2 / sqrt(53),
        "meaning_of_question": 7 / sqrt(53),
        "meaning_of_title": 7 / sqrt(53),
    }
    assert last == pytest.approx(dict.fromkeys(FEATURES, 0) | turn | record | words | style | shared, abs=1e-6)
    assert first["is_first"] == first["is_short"] == first["starts_in_lower_case"] == 1
    assert askers["by_asker"] == ownerless["ownerless"] == 1 and ownerless["has_record"] == 0
    assert sorted(tokens[2].tolist()) == [1, 1, 1, 1, 1, 2, 3, 4] and not tokens[1].any()


def test_features_come_by_name_and_an_unknown_one_is_refused():
    answers = [Answer(user="a"), Answer(user="a", created=parse_date("2024-06-01"))]
    thread = Thread(title="rye", created=parse_date("2024-03-01"), answers=answers)
    assert described([thread], ["after_a_month", "is_first", "follows_own_answer"])[0] == [
        {"after_a_month": 0, "is_first": 1, "follows_own_answer": 0},
        {"after_a_month": 1, "is_first": 0, "follows_own_answer": 1},
    ]
    with pytest.raises(CqaError, match="reads the feature charm"):
        described([thread], ["place", "charm"])


@given(strategies.lists(strategies.text("..。…  \n\u2003@:;-()DPABab_é1٣😀", max_size=30), min_size=1, max_size=4))
def test_marks_are_what_their_patterns_match(texts):
    marks = Marks(texts)
    for count, pattern in MARKS.items():
        assert count(marks).tolist() == [len(re.findall(pattern, text)) for text in texts]


def test_the_cache_of_a_large_job_reads_the_same_words(monkeypatch):
    texts = ["Rye, oat-oat and  dough salt", "", "rye é spelt", "one two three four five rye"]
    plain = reading.WordReader(LEXICON.vocabulary)(texts)
    monkeypatch.setattr(reading, "_CHARACTERS_BEFORE_CACHE", 0)
    monkeypatch.setattr(reading, "_WORDS_CACHED", 3)
    cached = reading.WordReader(LEXICON.vocabulary)(texts)
    assert cached.counts.tolist() == [6, 0, 3, 6] and cached.numbers.tolist() == plain.numbers.tolist()
    assert len(set(cached.numbers.tolist())) == 12


def test_a_record_holds_nothing_from_its_own_moment_and_everything_if_undated():
    asked = np.append(microseconds([parse_date("2024-01-01")]), [NO_TIME, NO_TIME])
    record = Records(past()).before(["a", "a", "stranger"], asked)
    assert record.answers.tolist() == record.judged.tolist() == [0, 3, 0] and record.standing.tolist() == [0, 1, 0]
    assert not np.any(Records(History()).before(["a"], asked[:1]))


@given(strategies.lists(strategies.tuples(strategies.integers(1, 20), strategies.integers(-3, 9)), min_size=1))
def test_standing_compares_an_answer_with_those_up_to_a_week_later(posts):
    answers = [
        Answer(user=f"u{place}", votes=votes, created=parse_date(f"2024-01-{day:02}"))
        for place, (day, votes) in enumerate(posts)
    ]
    history = History().merged(
        [past_thread("2023-01-01", Answer(user="x", votes=4)), past_thread("2024-01-01", *answers)]
    )
    fields = [[other for other_day, other in posts if other_day <= day + 7] for day, _ in posts]
    expected = [
        np.sign(own - np.array(f)).sum() / max(len(f) - 1, 1) for (_, own), f in zip(posts, fields, strict=True)
    ]
    record = Records(history).before([answer.user for answer in answers], np.full(len(posts), NO_TIME))
    assert record.standing == pytest.approx(expected)
