import math

import pytest
import torch

from voicelex import VoicelexError
from voicelex.training.losses import top_k_negative_loss, weighted_cosine_loss

# The cosines to the four words are 0.6, 0.8, 0 and -0.6, and the anchor is 0.65.
PREDICTED = torch.tensor([[3.0, 4, 0]])
WORD_VECTORS = torch.tensor([[2.0, 0, 0], [0, 1, 0], [0, 0, 5], [-1, 0, 0]])
WEIGHTS = torch.tensor([[1.5, 0.5, 0, 0]])
# The second row has no positive word, and the third has no negative word.
DEGENERATE_WEIGHTS = torch.cat([WEIGHTS, torch.zeros(1, 4), torch.ones(1, 4)])


def compute_softplus(value):
    return math.log1p(math.exp(value))


@pytest.mark.parametrize("weight_scale", [1, 1 / 7])
def test_weighted_cosine_loss_matches_worked_example(weight_scale):
    loss = weighted_cosine_loss(PREDICTED, WORD_VECTORS, WEIGHTS * weight_scale)
    assert loss.item() == pytest.approx(0.35)


def test_top_k_negative_loss_matches_worked_example():
    loss = top_k_negative_loss(PREDICTED, WORD_VECTORS, WEIGHTS)
    assert loss.item() == pytest.approx(compute_softplus(-0.45))


@pytest.mark.parametrize("k", [2, 10])
def test_top_k_negative_loss_averages_over_available_negatives(k):
    loss = top_k_negative_loss(PREDICTED, WORD_VECTORS, WEIGHTS, margin=0.1, k=k)
    assert loss.item() == pytest.approx((compute_softplus(-0.55) + compute_softplus(-1.15)) / 2)


@pytest.mark.parametrize(
    ("loss_function", "expected_sum"),
    [(weighted_cosine_loss, 0.35 + 0.8), (top_k_negative_loss, compute_softplus(-0.45))],
)
def test_loss_counts_undefined_rows_as_zero(loss_function, expected_sum):
    loss = loss_function(PREDICTED.repeat(3, 1), WORD_VECTORS, DEGENERATE_WEIGHTS)
    assert loss.item() == pytest.approx(expected_sum / 3)


@pytest.mark.parametrize("loss_function", [weighted_cosine_loss, top_k_negative_loss])
def test_loss_gradient_is_finite_and_zero_without_positives(loss_function):
    predicted = PREDICTED.repeat(3, 1).requires_grad_()
    loss_function(predicted, WORD_VECTORS, DEGENERATE_WEIGHTS).backward()
    assert predicted.grad.isfinite().all()
    assert not predicted.grad[1].any()


def test_loss_shape_error_mentions_shape():
    with pytest.raises(VoicelexError, match=r"\(4, 1\)"):
        weighted_cosine_loss(PREDICTED, WORD_VECTORS, WEIGHTS.T)
