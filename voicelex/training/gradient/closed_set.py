"""The paper's closed-set baseline: its objective, and the head that is built from the trained layer."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from voicelex.datasets.examples import Examples
from voicelex.datasets.labels import Dataset, get_word_label
from voicelex.encoders.features import FeatureBatch
from voicelex.evaluation.metrics import compute_correlations
from voicelex.heads.array_ops import apply_affine
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.probes import WORD_PROBABILITY_LINK
from voicelex.training.gradient.linear_head import collect_rated_clips, compute_mean_ratings
from voicelex.training.gradient.open_set import compute_layer_outputs, fit_rating_lines
from voicelex.training.heads.fit import assemble_head
from voicelex.training.heads.probes import FittedProbe
from voicelex.training.heads.reliability import HELD_OUT_RATINGS
from voicelex.training.heads.ridge import RidgeSolution
from voicelex.training.heads.scaling import fit_features


@dataclass(frozen=True)
class ClosedSetObjective:
    """Binary cross-entropy on whether any annotator used each word, as in Vo-Ve."""

    head_name: ClassVar[str] = "closed-set"

    def compute_initial_bias(self, ratings: np.ndarray) -> np.ndarray:
        """Return the log-odds of each word's base rate in the (speakers, words) `ratings`."""
        base_rates = (ratings > 0).mean(axis=0).clip(0.01, 0.99)
        return np.log(base_rates / (1 - base_rates))

    def compute_loss(self, outputs: Tensor, ratings: Tensor) -> Tensor:
        """Return the mean cross-entropy between (batch, words) logits and whether each rating is positive."""
        return F.binary_cross_entropy_with_logits(outputs, (ratings > 0).float())

    def build_head(self, layer: np.ndarray, training: Dataset, calibration: Dataset) -> AxesHead:
        """Build a head that predicts with the trained layer.

        Args:
            layer: The (words, embedding_dim + 1) affine map from embeddings to logits.
            training: The speakers that `layer` was trained on.
            calibration: Other speakers, on whom each word's reliability is measured.
        """
        examples = Examples(Dataset.concatenate([training, calibration]))
        feature_extractor, _ = fit_features(examples)
        features = feature_extractor(FeatureBatch.from_clips(examples.clip_features))
        # The head's features start with the embedding. The layer gives all later features a weight of 0.
        embedding_dim = layer.shape[1] - 1
        weights = np.zeros((len(layer), features.shape[1] + 1))
        weights[:, :embedding_dim] = layer[:, :-1]
        weights[:, -1] = layer[:, -1]
        logits = RidgeSolution(weights, apply_affine(features, weights))

        all_clips = collect_rated_clips(examples.dataset)
        calibration_clips = collect_rated_clips(calibration)
        correlations = compute_correlations(
            compute_layer_outputs(layer, calibration_clips), compute_mean_ratings(calibration_clips)
        )
        slopes, intercepts = fit_rating_lines(
            compute_layer_outputs(layer, all_clips), compute_mean_ratings(all_clips), correlations
        )
        ratings = logits.apply_affine(np.column_stack([np.diag(slopes), intercepts]))

        labels = [get_word_label(word) for word in calibration.words]
        targets = np.hstack([examples.get_labels([label]) for label in labels])
        is_calibration_example = np.array(
            [(corpus, name) in calibration.speakers_by_key for corpus, name, _ in examples.label_keys]
        )
        is_fully_rated = np.isfinite(targets).all(axis=1)
        example_weights = examples.compute_speaker_weights(is_calibration_example & is_fully_rated)
        probes = [
            FittedProbe.from_solution(labels, "identity", ratings, targets, example_weights),
            FittedProbe.from_solution(labels, WORD_PROBABILITY_LINK, logits, targets, example_weights),
        ]
        return assemble_head(examples, feature_extractor, probes, HELD_OUT_RATINGS).head
