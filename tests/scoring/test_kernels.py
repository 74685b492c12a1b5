import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cqa_runtime import Router
from cqa_runtime.backends.base import Adjustments
from cqa_runtime.backends.cpu import simd
from cqa_runtime.backends.cpu.best import keep_best, pack, unpack_score, unpack_user
from cqa_runtime.backends.cpu.scan import Scanner
from cqa_runtime.backends.pruning import Limits
from cqa_runtime.posts.threads import Thread
from cqa_runtime.store import folder
from cqa_runtime.support.cpus import usable_cpus
from cqa_train.corpus import Corpus
from cqa_train.methods.router import deploy
from cqa_train.training import fit_run
from support import random_model, random_titles, scores_by_hand, write_lines


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def assert_scan_finds_the_best(vectors, scale, bias, centre, questions, k):
    for array in (vectors, scale, bias):
        array.flags.writeable = False
    scanner = Scanner(vectors, scale, bias, Limits.of(vectors, scale, bias, centre))
    best = scanner.top_k(questions, Adjustments.none(len(questions)), np.zeros(len(bias), bool), k)
    exact = scale * (questions.astype(float) @ vectors.T) + bias
    np.testing.assert_allclose(best.scores, -np.sort(-exact)[:, :k], atol=3e-6)
    np.testing.assert_allclose(best.scores, np.take_along_axis(exact, best.users, axis=1), atol=3e-6)
    assert all(len(set(row)) == k for row in best.users.tolist())


SIZES = st.integers(1, 70) | st.sampled_from([200, 1031])


@given(st.integers(0, 10**6), st.integers(1, 400), SIZES, st.sampled_from([0.003, 1.0]), st.booleans())
def test_the_scan_is_exact(seed, users, size, spread, saturating):
    """Also for near-identical users, and for vectors whose every byte is extreme, and for any centre."""
    random = np.random.default_rng(seed)
    vectors, questions = (random.normal(size=size) + spread * random.normal(size=(n, size)) for n in (users, 7))
    if saturating:
        vectors, questions = np.sign(vectors), np.sign(questions)
    scale, bias = np.float32(1 + spread * random.normal(size=users)), np.float32(spread * random.normal(size=users))
    centre = unit(questions).mean(axis=0) * np.float32([0, 1, 1, -1][seed % 4])
    assert_scan_finds_the_best(unit(vectors), scale, bias, centre, unit(questions), min(users, 5))


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("spread", [0.05, 0.5, 2])
def test_stopping_early_misses_no_one(side, spread):
    """In three dimensions the limits are nearly reached, so one that is too low shows."""
    random = np.random.default_rng(0)
    vectors, questions = unit(random.normal(size=(3000, 3))), unit([1, 0, 0] + spread * random.normal(size=(1100, 3)))
    scale, bias = random.uniform(0.5, 1.5, 3000).astype(np.float32), random.uniform(0, 0.3, 3000).astype(np.float32)
    assert_scan_finds_the_best(vectors, scale, bias, np.float32([side, 0, 0]), questions, 3)


@pytest.mark.parametrize("k", [97, 700])
def test_a_deep_ranking_begins_with_the_shallow_one_to_the_last_bit(formula_model, k):
    router = Router(formula_model, "cpu", threads=1)
    titles = random_titles(200)
    batch = router.batcher.batch([Thread(title=title, asker=f"u{row:05}") for row, title in enumerate(titles)])
    batch.adjustments.values[::2] = 2.5
    barred = np.arange(700) % 3 == 0
    shallow, deep = (router.rank(batch, depth, barred) for depth in (90, k))
    assert (deep.users[:, :90] == shallow.users).all() and (deep.scores[:, :90] == shallow.scores).all()
    assert not barred[deep.users[deep.users >= 0]].any()


def test_compiled_selection_orders_by_score_then_user():
    ordered = simd.njit(lambda pair: (unpack_score(pair), unpack_user(pair)))
    packed = simd.njit(lambda score, user: pack(np.float32(score), user))
    for size in (1, 7, 320, 321, 999):
        entries = [(float(score), user) for user, score in enumerate(np.random.default_rng(size).integers(-9, 9, size))]
        pairs = np.array([packed(*entry) for entry in entries])
        keep_best(pairs, size, size, pairs.copy())
        assert list(map(ordered, pairs)) == sorted(entries, key=lambda entry: (-entry[0], entry[1]))


@pytest.mark.parametrize("features", ["+avx2,+avx,+fma", "+avx512f,+avx512bw,+avx2,+avx,+fma", "+sse2"])
def test_cpus_without_vnni(features, tmp_path):
    """The last is the portable code, which is what other architectures get."""
    if platform.machine() != "x86_64" or not set(features.split(",")) <= simd.FEATURES:
        pytest.skip(f"this CPU cannot run {features}")
    script = (
        "import conftest; from scoring import test_kernels as t; assert not t.simd.HAS_VNNI; "
        "t.test_the_scan_is_exact(); t.test_the_tuned_encoder()"
    )
    env = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", script], env=os.environ | env, check=True)


def test_a_later_process_loads_the_kernels_without_compiler_or_scipy(formula_model, router_home, later, tmp_path):
    """Either would take longer than all the rest of a short job."""
    with folder.locked(tmp_path / "cnn") as cnn:
        folder.save(formula_model, cnn)
    questions = write_lines(tmp_path / "q.jsonl", later[:20])
    script = (
        "import sys; from cqa_runtime import Job, score\n"
        "for model in sys.argv[2:]: score([sys.argv[1]], sys.argv[1] + '.out.jsonl', Job(model, backend='cpu'))\n"
        "print('numba' in sys.modules, 'scipy.linalg' in sys.modules)"
    )
    command = [sys.executable, "-c", script, questions, cnn, router_home / "model"]
    assert any(subprocess.check_output(command, text=True).split() == ["True", "False"] for _ in range(2))


def test_the_tuned_encoder():
    model, titles = random_model(seed=5), random_titles(9)
    for title, routing in zip(titles, Router(model, "cpu").route_many(titles, 1), strict=True):
        by_hand = scores_by_hand(model, title)
        assert routing.experts[0].score == pytest.approx(by_hand.max(), abs=1e-4)
        assert routing.experts[0].user == model.users.ids[by_hand.argmax()]


def test_people_outside_the_shortlist_keep_their_order_below_it(router_home):
    model = folder.load(router_home / "model")
    question = Thread(title="Why does my brie weep whey?")
    ranks = [(r := Router(model.changed(shortlist=size))).rank(r.batcher.batch([question]), 99) for size in (0, 4)]
    first, both = (ranking.users[0].tolist() for ranking in ranks)
    assert sorted(both[:4]) == sorted(first[:4]) and both[4:] == first[4:]
    assert (np.diff(ranks[1].scores[0]) < 0).all()


@pytest.mark.parametrize(
    "files, limited",
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_threads_respect_a_containers_limit(files, limited, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == (1 if limited else 64)


def test_the_compiled_second_stage_equals_the_plain_one_among_many_people(history, later, tmp_path):
    """Enough people to fill several blocks of the count tables, most of them outside any one shortlist."""
    random = np.random.default_rng(0)
    for thread in history:
        thread["answers"] += [{"user": f"p{number}"} for number in random.zipf(1.2, 3) % 700]
    corpus = Corpus.read([write_lines(tmp_path / "t.jsonl", history)])
    model = deploy(fit_run(corpus, "router", {"epochs": 2, "pretrained": "none"}))
    assert len(model.users.ids) > 300
    compiled, plain = (list(Router(model, name).route_many(later, 80)) for name in ("cpu", "numpy"))
    for ours, reference in zip(compiled, plain, strict=True):
        assert [e.score for e in ours.experts] == pytest.approx([e.score for e in reference.experts], abs=1e-4)
