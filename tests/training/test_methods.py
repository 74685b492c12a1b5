import copy
import json
import random

import numpy as np
import pytest

from cqa_export.exporting import export
from cqa_runtime import AnswerRanker, CqaError, Router, update
from cqa_runtime.formats.dates import parse_date
from cqa_runtime.text.vocabulary import Vocabulary
from cqa_train.corpus import Corpus
from cqa_train.methods.router import deploy
from cqa_train.pairwise.social import Social
from cqa_train.training import fit_run, train
from cqa_train.vectors.files import read_vectors
from cqa_train.vectors.glove import glove
from cqa_train.vectors.walks import Graph, deepwalk
from cqa_train.vectors.words import word2vec
from support import PLAIN_ROUTER, PLANTED, SMALL_CNN, cli, cli_without, read_lines, users_of, write_lines

RANKERS = {
    "answers": {"pretrained": "none", "epochs": 8},
    "q-a-cnn": {name: value for name, value in SMALL_CNN.items() if name != "walks"},
    "crmnl": {"word_dimensions": 16, "dimensions": 16, "epochs": 6, "max_tokens": 20},
}


def corpus_of(threads, tmp_path, **options):
    return Corpus.read([write_lines(tmp_path / "threads.jsonl", threads)], **options)


def strip(threads, *names):
    for post in (post for thread in threads for post in (thread, *thread["answers"])):
        for name in names:
            post.pop(name, None)


def test_q_user_cnn_learns_the_planted_experts(cnn_home, later):
    router, experts = Router(cnn_home / "model"), list(PLANTED.values())
    best = [max(thread["answers"], key=lambda answer: answer["votes"])["user"] for thread in later]
    picks = [users_of(routing)[0] for routing in router.route_many(t | {"candidates": experts} for t in later)]
    assert (
        np.mean([pick == user for pick, user in zip(picks, best, strict=True) if user in experts]) > 0.7
    )  # Chance is 0.2.


@pytest.mark.parametrize(
    "absent", [["tags"], ["body", "text"], ["votes"], ["asker"], ["id"], ["created"], "hours", "days"]
)
def test_the_router_works_on_200_threads_without(absent, history, tmp_path, caplog):
    threads = history[:200]
    for post in (post for thread in threads for post in (thread, *thread["answers"])):
        post["created"] = {"hours": post["created"][:10], "days": "2025-01-01"}.get(str(absent), post["created"])
    strip(threads, *absent if isinstance(absent, list) else [])
    router = Router(deploy(fit_run(corpus_of(threads, tmp_path), "router", PLAIN_ROUTER)))
    assert [users_of(router.route(title))[0] for title in PLANTED] == list(PLANTED.values())
    assert ("no time features" in caplog.text) == (absent in (["created"], "days"))


def test_the_router_prefers_who_is_around_now(router_home):
    assert users_of(Router(router_home / "model").route("Why does my espresso taste bitter?"))[0] == "ristretta"


def test_a_topic_whose_only_expert_is_the_asker(router_home):
    people = users_of(Router(router_home / "model").route({"title": "cleaver rust", "asker": "edgecase"}, 99))
    assert len(people) == 12 and "edgecase" not in people


def test_until_ignores_later_questions_and_answers(history, tmp_path):
    history[0]["answers"].append({"user": "latecomer", "created": "2025-02-01T00:00:00Z"})
    corpus = corpus_of(history, tmp_path, until=parse_date("2025-02-01"))
    assert len(corpus.threads) == sum(thread["created"] < "2025-02-01" for thread in history)
    assert corpus.date == parse_date("2025-02-01") and corpus.threads[0].answers[-1].user != "latecomer"


def test_histories_that_teach_nothing_say_why(history, tmp_path):
    strip(history, "votes")
    with pytest.raises(CqaError, match="votes are equal or missing"):
        fit_run(corpus_of(history, tmp_path), "q-user-cnn")
    with pytest.raises(CqaError, match="no thread has two answerers"):
        fit_run(corpus_of([t | {"answers": t["answers"][:1]} for t in history], tmp_path), "q-user-cnn")
    with pytest.raises(CqaError, match="nobody to route to"):
        fit_run(corpus_of([t | {"answers": []} for t in history], tmp_path), "router", PLAIN_ROUTER)


def test_a_history_in_which_nobody_returns_still_gives_a_router(history, tmp_path):
    threads = [thread | {"answers": [{"user": thread["id"]}]} for thread in history[:20]]
    router = Router(deploy(fit_run(corpus_of(threads, tmp_path), "router", PLAIN_ROUTER)))
    first = router.route({key: threads[-1][key] for key in ("title", "body", "tags")}).experts[0]
    assert first.user == threads[-1]["id"] and first.confidence < 0.2


def test_unknown_settings_are_refused(router_home, tmp_path):
    with pytest.raises(CqaError, match="unknown field `filter`"):
        train([router_home / "threads.jsonl"], "q-user-cnn", tmp_path / "run", settings={"filter": 3})


def test_walks_follow_edges_and_a_node_with_none_stays_put():
    walks = Graph(4, [(0, 1), (1, 2)]).walks(np.arange(4).repeat(20), 9, np.random.default_rng(0))
    assert (np.abs(np.diff(walks[:60])) == 1).all() and walks[:60].max() == 2 and (walks[60:] == 3).all()


@pytest.mark.parametrize("learn", [glove, word2vec])
def test_word_vectors_group_words_by_their_company(learn):
    chance = random.Random(0)
    texts = [chance.choices(chance.choice(["abcd", "wxyz"]), k=8) for _ in range(400)]
    vectors = learn(texts, Vocabulary.count(texts, 1), 8, 30, 0)
    assert vectors["a"] @ vectors["b"] > vectors["a"] @ vectors["x"] + 0.1


def test_word2vec_survives_texts_with_no_known_word():
    assert word2vec([["lone"], []], Vocabulary.count([], 1), 8, 2, 0) == {}


def test_deepwalk_groups_nodes_by_their_neighbours():
    ends = np.random.default_rng(0).integers(100, size=(2, 600, 2)) + np.array([0, 100])[:, None, None]
    vectors = deepwalk(Graph(200, map(tuple, ends.reshape(-1, 2))), list(range(200)), 16, 10, 20, 0)
    table = np.array(list(vectors.values()))
    products = table @ table.T
    assert products[:100, :100].min() > products[:100, 100:].max()


def test_pretrained_vectors_in_each_format(tmp_path):
    (tmp_path / "glove.txt").write_text("Rye 1 2\noat 3 4\nnew york 5 6\n")
    (tmp_path / "w2v.txt").write_text("2 2\nrye 1 2 \noat 3 4 \n")
    (tmp_path / "w2v.bin").write_bytes(b"1 2\nrye " + np.array([1, 2], "<f4").tobytes())
    for name in ("glove.txt", "w2v.txt", "w2v.bin"):
        assert {word: list(v) for word, v in read_vectors(tmp_path / name, {"rye"}, 2).items()} == {"rye": [1, 2]}
    with pytest.raises(CqaError, match="has 2 dimensions"):
        read_vectors(tmp_path / "glove.txt", {"rye"}, 100)


def test_a_seed_repeats_a_run_and_so_do_its_saved_vectors(history, tmp_path):
    corpus, settings = corpus_of(history, tmp_path), SMALL_CNN | {"epochs": 1}
    saved = {"word_vectors": str(tmp_path / "words.txt"), "user_vectors": str(tmp_path / "users.txt")}
    first, *others = (
        fit_run(corpus, "q-user-cnn", settings | more) for more in ({"save_vectors": str(tmp_path)}, {}, saved)
    )
    assert all(np.array_equal(other.users.vectors, first.users.vectors) for other in others)


@pytest.mark.parametrize("method", RANKERS)
def test_answer_rankers_learn_export_and_score(method, history, later, tmp_path):
    train([write_lines(tmp_path / "t.jsonl", history)], method, tmp_path / "run", settings=RANKERS[method])
    export(tmp_path / "run", tmp_path / "model")
    write_lines(tmp_path / "q.jsonl", [*later, {"title": "no answers yet"}])
    process = cli_without(["torch"], "cqa_runtime.cli.score", "q.jsonl", "--report", "r.json", cwd=tmp_path)
    results = read_lines(process.stdout)
    assert results[-1] == {"id": "101", "answers": []} and list(results[0]["answers"][0]) == ["id", "user", "score"]
    assert json.loads((tmp_path / "r.json").read_text())["top1"] > 0.9

    ranker, thread = AnswerRanker(tmp_path / "model"), next(t for t in later if len(t["answers"]) == 3)
    scores = {answer.id: answer.score for answer in ranker.rank(thread).answers}
    changed = copy.deepcopy(thread)
    changed["answers"] = [
        answer | {"votes": 99 - answer["votes"], "accepted": True} for answer in thread["answers"][1::-1]
    ]
    for answer in ranker.rank(changed).answers:  # Other votes, another order in the file, and no later answer.
        assert answer.score == pytest.approx(scores[answer.id], abs=1e-5)
    if method != "answers":
        with pytest.raises(CqaError, match="cannot be updated"):
            update([tmp_path / "q.jsonl"], tmp_path / "model")


def test_a_users_text_never_includes_the_thread_being_ranked(tmp_path):
    threads = [
        {
            "id": "1",
            "title": "first",
            "asker": "a",
            "created": "2024-01-01",
            "answers": [{"user": "b", "text": "early"}],
        },
        {
            "id": "2",
            "title": "second",
            "asker": "b",
            "created": "2024-01-02",
            "answers": [{"user": "b", "text": "own", "created": "2023-01-01"}],
        },
    ]
    corpus = corpus_of(threads, tmp_path)
    social = Social(corpus.threads, None, 50)
    assert social.text("b", social.moment(corpus.threads[1])) == ["early"] and social.follows == [("b", "a")]
    users = write_lines(tmp_path / "users.jsonl", [{"id": 7, "text": "I bake", "follows": [8]}])
    social = Social(corpus.threads, str(users), 50)
    assert (social.text("7", 0), social.text("b"), social.follows) == (["i", "bake"], [], [("7", "8")])


def test_crmnl_takes_a_users_file(history, tmp_path):
    users = write_lines(tmp_path / "users.jsonl", [{"id": "visitor1", "text": "rye dough", "follows": ["ryeowl"]}])
    threads = write_lines(tmp_path / "t.jsonl", history[:100])
    cli(
        "cqa-train",
        threads,
        "--method",
        "crmnl",
        "--users",
        users,
        "--epochs",
        1,
        "--set",
        "dimensions=8",
        cwd=tmp_path,
    )
    assert json.loads(next((tmp_path / "run").glob("user_ids-*")).read_text()) == ["visitor1"]
