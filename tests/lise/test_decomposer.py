"""Fitting, applying and saving `LISEDecomposer`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import LISEDecomposer, VoicelexError
from voicelex.lise.factorization import solve_nonnegative_weights

REQUIRES_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def compute_residuals(decomposer, embeddings):
    return embeddings - decomposer.inverse_transform(decomposer.transform(embeddings))


@pytest.fixture(scope="module")
def interior_embeddings(decomposer, embeddings):
    """Five embeddings whose weights are all positive."""
    return embeddings[(decomposer.transform(embeddings) > 0).all(axis=1)][:5]


@pytest.fixture
def bundled_decomposer(predictor):
    return LISEDecomposer.from_pretrained(predictor=predictor)


@parametrize_with_checks([LISEDecomposer(2, max_iter=20)])
def test_decomposer_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_fit_recovers_planted_components(decomposer, planted_components):
    assert (planted_components @ decomposer.components_.T).max(axis=1).mean() > 0.99
    assert decomposer.explained_variance_ratio_.sum() > 0.98


def test_fit_gives_nearly_orthonormal_components(decomposer):
    assert np.abs(decomposer.components_ @ decomposer.components_.T - np.eye(6)).max() < 0.05


def test_fit_reaches_requested_sparsity(decomposer, embeddings):
    assert (decomposer.transform(embeddings) == 0).mean() == pytest.approx(decomposer.sparsity, abs=0.03)


def test_fit_orders_components_by_explained_variance(decomposer):
    assert (np.diff(decomposer.explained_variance_ratio_) <= 0).all()


def test_fit_is_invariant_to_row_order_and_scale(decomposer, embeddings):
    refitted = LISEDecomposer(6).fit(embeddings[::-1] * 50)
    assert refitted.components_ == pytest.approx(decomposer.components_, abs=1e-3)


def test_fit_with_speakers_uses_speaker_means(embeddings):
    actual = LISEDecomposer(3).fit(embeddings[:200], speakers=np.arange(200) // 4)
    expected = LISEDecomposer(3).fit(embeddings[:200].reshape(50, 4, 40).mean(1))
    assert actual.components_ == pytest.approx(expected.components_, abs=1e-3)


@given(seed=st.integers(0, 999), noise_scale=st.floats(0, 0.3))
def test_solve_nonnegative_weights_matches_scipy(planted_components, seed, noise_scale):
    rng = np.random.default_rng(seed)
    components = planted_components + noise_scale * rng.normal(size=planted_components.shape)
    embeddings = rng.normal(size=(5, 40))
    actual = solve_nonnegative_weights(torch.tensor(embeddings), torch.zeros(40), torch.tensor(components))
    expected = np.array([nnls(components.T, embedding)[0] for embedding in embeddings])
    assert actual.numpy() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=REQUIRES_CUDA)])
def test_transform_returns_tensor_on_input_device(decomposer, embeddings, device):
    tensor = torch.tensor(embeddings, dtype=torch.float32, device=device)
    weights = LISEDecomposer(6).fit(tensor).transform(tensor)
    assert weights.device == tensor.device
    assert decomposer.inverse_transform(weights).device == tensor.device
    assert weights.cpu().numpy() == pytest.approx(decomposer.transform(embeddings), abs=0.02)


def test_edit_changes_only_requested_weight(decomposer, interior_embeddings):
    expected = decomposer.transform(interior_embeddings)
    expected[:, 2] = 4
    assert decomposer.transform(decomposer.edit(interior_embeddings, {2: 4.0})) == pytest.approx(expected)


def test_edit_preserves_residual(decomposer, interior_embeddings):
    edited = decomposer.edit(interior_embeddings, {2: 4.0})
    expected = compute_residuals(decomposer, interior_embeddings)
    assert compute_residuals(decomposer, edited) == pytest.approx(expected)


def test_edit_relative_clips_weight_at_zero(decomposer, interior_embeddings):
    edited = decomposer.edit(interior_embeddings, {0: -99}, relative=True)
    assert decomposer.transform(edited)[:, 0] == pytest.approx(0, abs=1e-9)


def test_save_pretrained_round_trip_preserves_weights(decomposer, embeddings, tmp_path):
    reloaded = LISEDecomposer.from_pretrained(decomposer.save_pretrained(tmp_path))
    np.testing.assert_array_equal(reloaded.transform(embeddings), decomposer.transform(embeddings))


def test_bundled_decomposer_has_35_named_components(bundled_decomposer):
    assert bundled_decomposer.transform([MAN_PATH, WOMAN_PATH]).shape == (2, 35)
    assert len(bundled_decomposer.component_names_) == 35


def test_transform_agrees_for_clip_embedding_and_description(bundled_decomposer, predictor):
    expected = bundled_decomposer.transform([MAN_PATH, WOMAN_PATH])[:1]
    assert bundled_decomposer.transform(predictor.embed(MAN_PATH)[None]) == pytest.approx(expected, abs=1e-4)
    assert bundled_decomposer.transform(predictor.describe(MAN_PATH)) == pytest.approx(expected, abs=1e-4)


def test_transform_with_other_encoder_raises(bundled_decomposer):
    bundled_decomposer.encoder_fingerprint_ = "other"
    with pytest.raises(VoicelexError, match="fingerprint other"):
        bundled_decomposer.transform(MAN_PATH)


def test_from_pretrained_with_other_encoder_raises(bundled_decomposer, predictor, tmp_path):
    bundled_decomposer.encoder_fingerprint_ = "other"
    bundled_decomposer.save_pretrained(tmp_path)
    with pytest.raises(VoicelexError, match="fingerprint other"):
        LISEDecomposer.from_pretrained(tmp_path, predictor=predictor)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.full((1, 40), np.nan), "NaN"),
        (torch.full((1, 40), torch.nan), "NaN"),
        (np.ones((1, 9)), "9 features.*40"),
        (torch.ones(1, 9), "9 features.*40"),
        pytest.param(MAN_PATH, "bare embeddings", id="audio"),
    ],
)
def test_transform_invalid_input_raises(decomposer, X, message):
    with pytest.raises(VoicelexError, match=message):
        decomposer.transform(X)


def test_transform_before_fit_raises(embeddings):
    with pytest.raises(VoicelexError, match="not fitted"):
        LISEDecomposer().transform(embeddings)


def test_inverse_transform_wrong_shape_raises(decomposer):
    with pytest.raises(VoicelexError, match="shape"):
        decomposer.inverse_transform(np.ones((1, 7)))


def test_edit_unknown_component_raises(decomposer, embeddings):
    with pytest.raises(VoicelexError, match="0 to 5"):
        decomposer.edit(embeddings, {6: 1})


@pytest.mark.parametrize(("n_components", "message"), [(41, "n_features=40"), (0, "at least 1")])
def test_fit_invalid_component_count_raises(embeddings, n_components, message):
    with pytest.raises(VoicelexError, match=message):
        LISEDecomposer(n_components).fit(embeddings)


def test_fit_low_rank_embeddings_raises(embeddings):
    with pytest.raises(VoicelexError, match="only 2 directions"):
        LISEDecomposer(5).fit(np.tile(embeddings[:3], (9, 1)))
