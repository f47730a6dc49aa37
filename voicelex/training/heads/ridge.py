"""Ridge regression with a penalty on sensitivity to augmentation, and predictions for held-out speakers."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

# The candidate ridge penalties, relative to a weight of 1 per speaker. The lowest held-out error selects one.
PENALTIES = (0.3, 1.0, 3.0, 10.0)
# The weight of a prediction's change under augmentation, relative to its error. Accuracy on clean speech
# hardly changes between 0.08 and 0.6.
DEFAULT_INVARIANCE_WEIGHT = 0.25
_FOLD_COUNT = 5
# A larger problem is reduced to its leading singular vectors, because the cost of a fit is cubic in the
# dimension count. The compact encoder's features fit within this limit.
_MAX_DIMENSION_COUNT = 2_048


class RidgeSolution(NamedTuple):
    """A fitted affine model and its cross-validated predictions.

    Attributes:
        weights: Coefficients of shape (targets, features + 1). The last column is the intercept.
        held_out: Predictions of shape (examples, targets), each from a fit without its speaker's labels.
    """

    weights: np.ndarray
    held_out: np.ndarray

    def apply_affine(self, matrix: np.ndarray) -> RidgeSolution:
        """Return this model followed by the (outputs, targets + 1) affine map `matrix`."""
        slopes = matrix[:, :-1]
        intercepts = matrix[:, -1]
        weights = slopes @ self.weights
        weights[:, -1] += intercepts
        return RidgeSolution(weights, self.held_out @ slopes.T + intercepts)


class DesignMatrix:
    """Centered features, scaled so that one ridge penalty gives each coefficient its own prior variance.

    Args:
        features: An array of shape (examples, features).
        augmentation_deltas: The feature differences between clean clips and their degraded copies, of shape
            (copies, features). It may have no rows.
        prior_std: The (features,) prior standard deviations of the coefficients. 0 excludes a feature.
        speaker_indices: The (examples,) index of each example's speaker.

    Attributes:
        rows: The transformed features, of shape (examples, dimensions).
        speaker_indices: As above.
    """

    def __init__(
        self,
        features: np.ndarray,
        augmentation_deltas: np.ndarray,
        prior_std: np.ndarray,
        speaker_indices: np.ndarray,
    ) -> None:
        self.speaker_indices = speaker_indices
        self._feature_means = features.mean(axis=0, dtype=float)
        active_columns = np.flatnonzero(prior_std * features.std(axis=0) > 1e-7)
        self._basis = sparse.diags_array(prior_std.astype(float), format="csc")[:, active_columns]
        self.rows = (features[:, active_columns] - self._feature_means[active_columns]) * prior_std[
            active_columns
        ]
        deltas = augmentation_deltas[:, active_columns] * prior_std[active_columns]
        if min(len(self.rows) + len(deltas), _MAX_DIMENSION_COUNT) < len(active_columns):
            row_space = _compute_row_space(np.vstack([self.rows, deltas], dtype=np.float32))
            self.rows = self.rows @ row_space
            deltas = deltas @ row_space
            self._basis = self._basis @ row_space
        self._delta_covariance = deltas.T @ deltas / max(len(deltas), 1)

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Map other clips' (clips, features) `features` to the space of `rows`."""
        return (features - self._feature_means) @ self._basis

    def fit(
        self,
        target_indices: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        *,
        shrinkage: np.ndarray | float = 1.0,
        invariance_weight: float = DEFAULT_INVARIANCE_WEIGHT,
        nuisance: np.ndarray | None = None,
    ) -> RidgeSolution:
        """Fit coefficients b and an intercept c for each target, by minimizing this objective.

            Σᵢ wᵢ (yᵢ − xᵢ·b − c)² + (Σᵢ wᵢ) (s · meanⱼ (dⱼ·b)² + |N b|²) + λ · shrinkage · |b|²

        The xᵢ are `rows`, the dⱼ are the augmentation deltas, and λ is the best of `PENALTIES`. If each
        speaker has one labeled item, held-out predictions are leave-one-out in closed form (Allen 1974).
        Otherwise they come from speaker-disjoint folds.

        Args:
            target_indices: For each example, the row of `targets` that labels it.
            targets: The labels y, of shape (items, targets). An item is a speaker or a clip.
            weights: The (examples,) weights w. An example with weight 0 needs no label.
            shrinkage: A multiplier of the penalty for each target. Only leave-one-out fits apply it.
            invariance_weight: The weight s of the augmentation penalty.
            nuisance: Rows N in the space of `rows`, whose predictions are penalized.
        """
        labeled_rows = np.flatnonzero(weights > 0)
        used_target_indices, item_indices = np.unique(target_indices[labeled_rows], return_inverse=True)
        rows = self.rows[labeled_rows]
        weights = weights[labeled_rows]
        targets = targets[used_target_indices]
        item_weights = np.bincount(item_indices, weights)
        total_weight = item_weights.sum()
        row_mean = weights @ rows / total_weight
        target_mean = item_weights @ targets / total_weight

        weighted_rows = (rows - row_mean) * np.sqrt(weights)[:, None]
        gram = weighted_rows.T @ weighted_rows + invariance_weight * total_weight * self._delta_covariance
        if nuisance is not None:
            gram += total_weight * nuisance.T @ nuisance
        eigenvalues, eigenvectors = linalg.eigh(gram, driver="evd")

        # The examples of an item share its label, so their weighted mean row represents them.
        averaging_matrix = sparse.csr_array(
            (weights / item_weights[item_indices], (item_indices, np.arange(len(item_indices))))
        )
        problem = _DiagonalizedProblem(
            rows=(averaging_matrix @ rows - row_mean) @ eigenvectors,
            targets=targets - target_mean,
            weights=item_weights,
            eigenvalues=eigenvalues.clip(0),
        )
        item_speakers = np.zeros(len(item_weights), int)
        item_speakers[item_indices] = self.speaker_indices[labeled_rows]
        penalties, item_held_out = problem.select_penalties(item_speakers, shrinkage)

        coefficients = problem.solve_coefficients(penalties)
        slopes = eigenvectors @ coefficients
        # Each labeled example is shifted by the difference between its item's held-out and fitted values.
        held_out = (self.rows - row_mean) @ slopes + target_mean
        held_out[labeled_rows] += (item_held_out - problem.rows @ coefficients)[item_indices]
        feature_slopes = (self._basis @ slopes).T
        intercepts = target_mean - row_mean @ slopes - feature_slopes @ self._feature_means
        return RidgeSolution(np.column_stack([feature_slopes, intercepts]), held_out)


class _DiagonalizedProblem(NamedTuple):
    """A centered ridge problem with one row per item, in the eigenbasis of its Gram matrix.

    Held-out predictions keep the mean of all the targets as their intercept. With each fold's own mean, an
    unpredictable target would correlate negatively with its predictions.
    """

    rows: np.ndarray  # (items, dimensions)
    targets: np.ndarray  # (items, targets)
    weights: np.ndarray  # (items,)
    eigenvalues: np.ndarray  # (dimensions,)

    def solve_coefficients(self, penalties: np.ndarray) -> np.ndarray:
        """Return the (dimensions, targets) coefficients Xᵀ W Y / (eigenvalue + penalty)."""
        return (self.rows.T * self.weights) @ self.targets / (self.eigenvalues[:, None] + penalties)

    def select_penalties(
        self, item_speakers: np.ndarray, shrinkage: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (targets,) penalties with the lowest held-out error, and their held-out predictions."""
        target_count = self.targets.shape[1]
        if len(set(item_speakers)) == len(item_speakers):
            candidates = [penalty * np.broadcast_to(shrinkage, target_count) for penalty in PENALTIES]
            predictions = [self.predict_leave_one_out(penalties) for penalties in candidates]
        else:
            candidates = [np.full(target_count, penalty) for penalty in PENALTIES]
            predictions = list(self.predict_in_folds(item_speakers))
        errors = [self.weights @ np.square(values - self.targets).sum(axis=1) for values in predictions]
        best_index = int(np.argmin(errors))
        return candidates[best_index], predictions[best_index]

    def predict_leave_one_out(self, penalties: np.ndarray) -> np.ndarray:
        """Return (items, targets) predictions, from leave-one-out residual = residual / (1 − leverage)."""
        weights = self.weights[:, None]
        total_weight = self.weights.sum()
        inverse_eigenvalues = 1 / (self.eigenvalues[:, None] + penalties)
        leverages = weights * (self.rows**2 @ inverse_eigenvalues + 1 / total_weight)
        residuals = (self.targets - self.rows @ self.solve_coefficients(penalties)) / (1 - leverages)
        # Removing an item moves the mean of the targets. This term moves it back.
        mean_correction = self.targets * weights / (total_weight - weights)
        return self.targets - residuals + mean_correction

    def predict_in_folds(self, item_speakers: np.ndarray) -> np.ndarray:
        """Return (penalties, items, targets) predictions from speaker-disjoint folds, for all `PENALTIES`."""
        _, speaker_numbers = np.unique(item_speakers, return_inverse=True)
        folds = speaker_numbers % _FOLD_COUNT
        predictions = np.zeros((len(PENALTIES), *self.targets.shape))
        for fold in np.unique(folds):
            is_held_out = folds == fold
            training_weights = self.weights * ~is_held_out
            total_weight = training_weights.sum()
            row_mean = training_weights @ self.rows / total_weight
            target_mean = training_weights @ self.targets / total_weight
            # Downdate the Gram matrix: remove the held-out rows, and center on the remaining ones.
            removed_rows = self.rows[is_held_out] * np.sqrt(self.weights[is_held_out])[:, None]
            gram = np.diag(self.eigenvalues) - removed_rows.T @ removed_rows
            gram -= total_weight * np.outer(row_mean, row_mean)
            moments = (self.rows.T * training_weights) @ (self.targets - target_mean)
            for penalty_index, penalty in enumerate(PENALTIES):
                factorization = linalg.cho_factor(gram + penalty * np.eye(len(gram)))
                coefficients = linalg.cho_solve(factorization, moments)
                predictions[penalty_index, is_held_out] = (self.rows[is_held_out] - row_mean) @ coefficients
        return predictions


def _compute_row_space(rows: np.ndarray) -> np.ndarray:
    """Return an orthonormal (features, dimensions) basis for the span of `rows`, in which the solution lies.

    Beyond `_MAX_DIMENSION_COUNT` rows, it is the randomized range finder's basis for the leading singular
    vectors, with one power iteration (Halko et al. 2011).
    """
    spanning_vectors = rows.T
    if len(rows) > _MAX_DIMENSION_COUNT:
        projection = np.random.default_rng(0).standard_normal((len(rows), _MAX_DIMENSION_COUNT), np.float32)
        normalized_projection, _ = linalg.lu(rows @ (rows.T @ projection), permute_l=True)
        spanning_vectors = rows.T @ normalized_projection
    basis, _ = linalg.qr(spanning_vectors, mode="economic")
    return basis.astype(float)


def fit_logistic_regression(
    inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Fit an L2-regularized logistic regression of (examples,) `labels` on (examples, features) `inputs`.

    Returns:
        Coefficients with the intercept last: (1, features + 1) for two classes, and (classes, features + 1)
        for more. If all labels are equal, the slopes are 0 and the intercept is the add-one log-odds.
    """
    from sklearn.linear_model import LogisticRegression

    if (labels == labels[0]).all():
        log_odds = np.log(len(labels) + 1)
        intercept = log_odds if labels[0] else -log_odds
        return np.append(np.zeros(inputs.shape[1]), intercept)[None]
    model = LogisticRegression(max_iter=500).fit(inputs, labels, weights)
    return np.column_stack([model.coef_, model.intercept_])
