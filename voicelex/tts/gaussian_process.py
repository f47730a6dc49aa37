"""Gaussian process regression from a point of a `SpeakerSpace` to the traits of its rendered voice."""

import torch
from torch import Tensor

# These two maximize the likelihood of Kokoro's 54 voices, which is nearly flat in both.
_LOCAL_VARIANCE = 0.3
_LENGTH_SCALE = 0.7
_NOISE_VARIANCES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
# New renders may say another text than the fitted clips, which shifts all their traits alike.
_RENDER_OFFSET_VARIANCE = 0.1


class GaussianProcess:
    """Predicts several traits, which share a kernel up to a scale for each.

        k(a, b) = 1 + a @ b + `_LOCAL_VARIANCE` * exp(-|a - b|**2 / (2 * `_LENGTH_SCALE`**2))

    The linear term extrapolates, and the local term corrects it near an observed voice. The noise variance
    and the scales maximize the marginal likelihood of the fitted voices.

    Args:
        points: (voices, components) the fitted voices' coordinates.
        traits: (voices, traits) their measured traits.
    """

    def __init__(self, points: Tensor, traits: Tensor) -> None:
        self._means = traits.mean(0)
        self._points = points
        self._residuals = traits - self._means
        self._is_render = torch.zeros_like(points[:, 0])
        self._noise_variance, self._scales = _fit_noise_and_scales(points, self._residuals)
        self._update_posterior()

    def add_render(self, point: Tensor, traits: Tensor) -> None:
        """Condition on the (traits,) measured for a new render at a (components,) `point`."""
        self._points = torch.vstack([self._points, point])
        self._residuals = torch.vstack([self._residuals, traits - self._means])
        self._is_render = torch.cat([self._is_render, torch.ones(1)])
        self._update_posterior()

    def predict_traits(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means and standard deviations, each (points, traits), for renders at `points`."""
        covariances = _compute_kernel(points, self._points) + _RENDER_OFFSET_VARIANCE * self._is_render
        weights = covariances @ self._precision
        constant_variance = 1 + _LOCAL_VARIANCE + _RENDER_OFFSET_VARIANCE + self._noise_variance
        variances = constant_variance + points.square().sum(1) - (weights * covariances).sum(1)
        return self._means + weights @ self._residuals, variances.sqrt()[:, None] * self._scales

    def _update_posterior(self) -> None:
        kernel = _compute_kernel(self._points, self._points)
        kernel += _RENDER_OFFSET_VARIANCE * torch.outer(self._is_render, self._is_render)
        kernel.diagonal().add_(self._noise_variance)
        self._precision = torch.cholesky_inverse(torch.linalg.cholesky(kernel))


def _compute_kernel(first: Tensor, second: Tensor) -> Tensor:
    products = first @ second.T
    squared_distances = first.square().sum(1, keepdim=True) + second.square().sum(1) - 2 * products
    return 1 + products + _LOCAL_VARIANCE * (-squared_distances / (2 * _LENGTH_SCALE**2)).exp()


def _fit_noise_and_scales(points: Tensor, residuals: Tensor) -> tuple[float, Tensor]:
    """Return the best of `_NOISE_VARIANCES`, and each trait's scale as a standard deviation.

    For the kernel matrix K with noise, a trait y of n voices has the scale s**2 = y @ inv(K) @ y / n, and
    then the log likelihood -(n * log(s**2) + log(det(K))) / 2 plus a constant.
    """
    eigenvalues, eigenvectors = torch.linalg.eigh(_compute_kernel(points, points))
    spectra = eigenvalues + torch.tensor(_NOISE_VARIANCES)[:, None]  # (noise variances, voices)
    squared_scales = (1 / spectra) @ (eigenvectors.T @ residuals).square() / len(points) + 1e-12
    best_index = int((squared_scales.log().mean(1) + spectra.log().mean(1)).argmin())
    return _NOISE_VARIANCES[best_index], squared_scales[best_index].sqrt()
