import math

import numpy as np
import pytest
import torch
from torch import nn

from cqa_runtime.networks.encoders import CnnEncoder
from cqa_runtime.posts.threads import Answer
from cqa_runtime.text.vocabulary import Vocabulary
from cqa_train.methods.answers import pair_logistic
from cqa_train.methods.crmnl import Crmnl, Windows, user_distance
from cqa_train.methods.q_user_cnn import QUserCnn
from cqa_train.methods.router.calibration import rising_curve
from cqa_train.pairwise.answer_task import AnswerTask
from cqa_train.pairwise.cnn import CnnSettings, TrainingCnn
from cqa_train.pairwise.pairs import pair_hinge
from cqa_train.ranking import listwise_loss, smooth_reciprocal_rank
from cqa_train.vectors.glove import cooccurrences

NAN = float("nan")


def test_hinge_sums_over_ordered_pairs_only():
    scores, votes = torch.tensor([[0.5, 0.45, 0.7, 9.0]]), torch.tensor([[5, 1, 1, NAN]])
    # 0.1 - (0.5 - 0.45) and 0.1 - (0.5 - 0.7); the tied pair and the padding add nothing.
    assert pair_hinge(scores, votes, 0.1).item() == pytest.approx(0.05 + 0.3)


def test_q_user_cnn_loss_is_the_hinge_on_cosines():
    class East(nn.Module):
        def forward(self, tokens):
            return torch.tensor([[1.0, 0.0]])

    people = np.array([[3, 4], [8, 6]], np.float32)  # Cosines of 0.6 and 0.8.
    task = QUserCnn(East(), people, np.ones((1, 3), np.int32), np.array([[0, 1]]), np.array([[7.0, 2.0]]), 1, 0.1)
    assert task(torch.tensor([0])).item() == pytest.approx(0.1 - (0.6 - 0.8))


def test_answer_task_pairs_answers_within_their_own_thread():
    class Given(nn.Module):
        def forward(self, answer_value):
            return answer_value

    groups = [
        [(row, Answer(user=None, votes=votes)) for row, votes in group]
        for group in ([(0, 2), (1, 0)], [(2, 0), (3, 1), (4, 5)])
    ]
    task = AnswerTask(Given(), {"answer_value": np.array([0.1, 0.3, 0.0, 0.05, 0.9], np.float32)}, groups, 2, 0.1)
    assert task(torch.tensor([0, 1])).item() == pytest.approx((0.3 + 0.05 + 0 + 0) / 4)


def test_user_distance():
    vectors = torch.tensor([[[0.0, 0.0], [3.0, 4.0], [99.0, 99.0]]])
    assert user_distance(vectors, torch.tensor([[True, True, False]])).item() == 2 * 25


def test_crmnl_adds_the_user_term_to_the_hinge():
    torch.manual_seed(0)
    ranker = Crmnl(9, 4, 3)
    texts = {
        "question_tokens": [[2, 3]],
        "asker_tokens": [[4, 0]],
        "answer_tokens": [[5, 6], [7, 0]],
        "answer_thread": [0, 0],
    }
    group = [(0, Answer(user=None, votes=3)), (1, Answer(user=None, votes=0))]
    task = Windows(ranker, {name: np.array(value) for name, value in texts.items()}, [group], 1, 5.0)
    task.user_weight = 0.5
    task.hold(window_users=[[1, 2]], user_tokens=[[0], [8], [2]])

    def read(lstm, *tokens):
        return lstm(ranker.embedding(torch.tensor(tokens)))[0].mean(0)

    question = ranker.join(torch.cat([read(ranker.q_lstm, 2, 3), read(ranker.u_lstm, 4)]))
    better, worse = (torch.cosine_similarity(question, read(ranker.a_lstm, *t), 0) for t in ((5, 6), (7,)))
    distance = (read(ranker.u_lstm, 8) - read(ranker.u_lstm, 2)).square().sum()
    assert task(torch.tensor([0])).item() == pytest.approx((5 + worse - better + 0.5 * 2 * distance).item(), abs=1e-5)


def test_pair_logistic():
    loss = pair_logistic(torch.tensor([[math.log(3), 0.0, 0.0]]), torch.tensor([[2.0, 1.0, 0.0]]))
    assert loss.item() == pytest.approx((2 * math.log(4 / 3) + math.log(2)) / 3)


def test_listwise_loss_weighs_each_right_person():
    scores = torch.tensor([4.0, 2.0, 2.0]).log()
    assert listwise_loss(scores, torch.tensor([1, 0.5, 0])).item() == pytest.approx(math.log(2) + 0.5 * math.log(4))


@pytest.mark.parametrize("length", [1, 5, 13])
def test_the_sparse_backward_pass_equals_autograd(length):
    torch.manual_seed(length)
    words = torch.randn(30, 6).numpy()
    words[0] = 0
    fast = TrainingCnn(words, CnnSettings(filters=7, dimensions=5, dropout=0.0))
    plain = CnnEncoder(30, 6, (2, 3, 4, 5), 7, 5)
    plain.load_state_dict(fast.state_dict())
    tokens = torch.randint(1, 30, (6, length)) * (torch.arange(length) < torch.randint(0, length + 1, (6, 1)))
    target = torch.randn(6, 5)
    for network in (fast, plain):
        (network(tokens) * target).sum().backward()
    torch.testing.assert_close(fast(tokens), plain(tokens))
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-4)


def test_glove_counts_by_distance_within_one_text():
    counts = cooccurrences([["a", "b", "c"], ["a"]], Vocabulary(["<pad>", "<unknown>", "a", "b", "c"])).toarray()
    assert counts[2:, 2:].tolist() == [[0, 1, 0.5], [1, 0, 1], [0.5, 1, 0]]


def test_calibration_recovers_a_known_curve():
    random = np.random.default_rng(0)
    scores = random.normal(-1, 2, 40_000)
    curve = rising_curve(scores, random.random(len(scores)) < 1 / (1 + np.exp(-(0.5 * scores - 1))))
    assert np.interp([-4, 0, 3], *curve) == pytest.approx([-3, -1, 0.5], abs=0.1)


def test_the_smooth_reciprocal_rank_by_hand():
    """Clearly third, level with one other for first, and off the list."""
    scores = torch.tensor([[9.0, 5.0, 1.0, -1e4], [2.0, 2.0, -3.0, -1e4], [3.0, 2.0, 1.0, 0.0]])
    is_best = torch.tensor([[0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]]) == 1
    assert smooth_reciprocal_rank(scores, is_best, 0.15).tolist() == pytest.approx([1 / 3, 1 / 1.5, 0])
