"""The numerical core of LISE, which approximates an embedding e by origin + W c, with c ≥ 0 and WᵀW ≈ I.

Embeddings are rows, so `components` is Wᵀ, of shape (n_components, embedding_dim), and `weights` has one
row c for each embedding.
"""

import math

import torch
from torch import Tensor

_SOLVER_BATCH_SIZE = 4_096
_MAX_SOLVER_ITERATIONS = 20_000
# With fewer steps, the rotation still depends on which speakers are in the training set.
_ROTATION_STEPS_PER_EPOCH = 5
_ROTATION_TOLERANCE = 1e-4
_EPOCHS_PER_REFINEMENT_STEP = 10


def solve_nonnegative_weights(embeddings: Tensor, origin: Tensor, components: Tensor) -> Tensor:
    """Solve the non-negative least-squares problem min ‖e − origin − W c‖², c ≥ 0, for each embedding e.

    The solver is projected gradient descent:

        c ← max(0, (I − η WᵀW) c + η Wᵀ(e − origin)),  with η = 2 / (λ_min + λ_max),

    where λ are the eigenvalues of WᵀW. Each step reduces the error by the factor
    (λ_max − λ_min) / (λ_max + λ_min), which determines how many steps reach machine precision. The
    components are nearly orthonormal, so each step gains about one decimal digit.

    Args:
        embeddings: Shape (n_samples, embedding_dim).
        origin: Shape (embedding_dim,).
        components: Shape (n_components, embedding_dim).

    Returns:
        The weights, of shape (n_samples, n_components).
    """
    dtype = embeddings.dtype
    gram = components.double() @ components.double().T
    min_eigenvalue, max_eigenvalue = torch.linalg.eigvalsh(gram)[[0, -1]].tolist()
    step_size = 2 / (min_eigenvalue + max_eigenvalue)
    convergence_rate = (max_eigenvalue - min_eigenvalue) / (max_eigenvalue + min_eigenvalue)
    convergence_rate = min(max(convergence_rate, 1e-9), 1 - 1e-6)
    iteration_count = min(int(math.log(torch.finfo(dtype).eps, convergence_rate)), _MAX_SOLVER_ITERATIONS)

    iteration_matrix = (torch.eye(len(gram), device=gram.device) - step_size * gram).to(dtype)
    projection = step_size * components.T.to(dtype)
    origin = origin.to(dtype)
    weights = embeddings.new_empty(len(embeddings), len(components))
    for start in range(0, len(embeddings), _SOLVER_BATCH_SIZE):
        rows = slice(start, start + _SOLVER_BATCH_SIZE)
        constant_term = (embeddings[rows] - origin) @ projection
        solution = constant_term.relu()
        for _ in range(iteration_count):
            solution = torch.addmm(constant_term, solution, iteration_matrix).relu_()
        weights[rows] = solution
    return weights


def compute_principal_axes(centered: Tensor, n_components: int) -> tuple[Tensor, Tensor]:
    """Run PCA on `centered`, which has shape (n_samples, embedding_dim) and zero mean.

    Returns:
        The largest variances in descending order, of shape (n_components,), and their unit-length
        directions, of shape (n_components, embedding_dim).
    """
    covariance = (centered.T @ centered).double() / len(centered)
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
    variances = eigenvalues.flip(0)[:n_components]
    directions = eigenvectors.T.flip(0)[:n_components]
    return variances.to(centered.dtype), directions.to(centered.dtype)


def factorize(
    embeddings: Tensor, n_components: int, *, sparsity: float, orthogonality: float, epochs: int
) -> tuple[Tensor, Tensor]:
    """Fit the origin and components: PCA, a rotation that maximizes skewness, and then the paper's loss.

    Args:
        embeddings: Shape (n_samples, embedding_dim).
        n_components: The number of components.
        sparsity: The target fraction of weights that are zero.
        orthogonality: The coefficient of the penalty ‖WᵀW − I‖².
        epochs: Scales the number of rotation and refinement steps.

    Returns:
        The origin, of shape (embedding_dim,), and the components, of shape (n_components, embedding_dim),
        in descending order of the variance of their weights.
    """
    mean = embeddings.mean(0)
    rms_norm = (embeddings - mean).square().sum(1).mean().sqrt().clamp_min(1e-30)
    centered = (embeddings - mean) / rms_norm

    _, principal_axes = compute_principal_axes(centered, n_components)
    rotation = _fit_skewness_rotation(centered @ principal_axes.T, _ROTATION_STEPS_PER_EPOCH * epochs)
    components = _refine_components(
        centered,
        rotation @ principal_axes,
        sparsity=sparsity,
        orthogonality=orthogonality,
        step_count=epochs // _EPOCHS_PER_REFINEMENT_STEP,
    )

    origin = _compute_origin(centered, components, sparsity)
    weight_variances = solve_nonnegative_weights(centered, origin, components).var(0)
    order = weight_variances.argsort(descending=True, stable=True)
    return mean + rms_norm * origin, components[order]


def _fit_skewness_rotation(scores: Tensor, max_steps: int) -> Tensor:
    """Find the orthogonal matrix that maximizes the sum over components of std * skewness.

    Every rotation of the principal subspace has the same reconstruction error. This one gives each
    component a long positive tail that contains a few speakers, which distinguishes LISE from PCA.

    Args:
        scores: Shape (n_samples, n_components), the principal component scores.
        max_steps: The maximum number of projected gradient steps.
    """
    # Start from the principal axes, with signs that make their skewness positive.
    rotation = torch.diag(torch.ones_like(scores[0]).copysign(scores.pow(3).sum(0)))
    for _ in range(max_steps):
        rotated_scores = scores @ rotation.T
        stds = rotated_scores.square().mean(0).sqrt().clamp_min(1e-6)
        z_scores = rotated_scores / stds
        score_gradients = 3 * z_scores.square() - 2 * z_scores.pow(3).mean(0) * z_scores
        gradient = score_gradients.T @ scores / len(scores)

        previous_rotation = rotation
        rotation = _project_to_orthogonal(gradient + 2 * stds.mean() * rotation)
        if (rotation - previous_rotation).abs().max() < _ROTATION_TOLERANCE:
            break
    return rotation


def _project_to_orthogonal(matrix: Tensor) -> Tensor:
    """Return the nearest orthogonal matrix, U Vᵀ, where `matrix` = U S Vᵀ."""
    left_vectors, _, right_vectors = torch.linalg.svd(matrix, full_matrices=False)
    return left_vectors @ right_vectors


def _compute_origin(centered: Tensor, components: Tensor, sparsity: float) -> Tensor:
    """Return the point whose projection on each component is the `sparsity` quantile of the data's."""
    rank = max(1, round(sparsity * len(centered)))
    quantiles = (components @ centered.T).kthvalue(rank, dim=1).values
    return torch.linalg.solve(components @ components.T, quantiles) @ components


def _refine_components(
    centered: Tensor, components: Tensor, *, sparsity: float, orthogonality: float, step_count: int
) -> Tensor:
    """Minimize the paper's loss, mean ‖e − origin − W c‖² + orthogonality * ‖WᵀW − I‖².

    Each step solves for the weights exactly, and then takes a preconditioned gradient step in W.
    """
    identity = torch.eye(len(components), dtype=components.dtype, device=components.device)
    for _ in range(step_count):
        origin = _compute_origin(centered, components, sparsity)
        weights = solve_nonnegative_weights(centered, origin, components)
        # The origin is recomputed from the components, so the gradient depends on the centered weights.
        weights -= weights.mean(0)
        weight_covariance = weights.T @ weights / len(weights)
        gradient = 2 * (weight_covariance @ components - weights.T @ centered / len(weights))
        gradient += 4 * orthogonality * (components @ components.T - identity) @ components
        preconditioner = 2 * weight_covariance + 8 * orthogonality * identity
        components = components - torch.linalg.solve(preconditioner, gradient)
    return components
