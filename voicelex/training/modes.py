"""The three training modes: extending a base model, a closed-form fit from scratch, and gradient descent."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voicelex.atomic_io import write_atomically
from voicelex.checkpoint.format import compute_fingerprint
from voicelex.datasets.labels import Dataset
from voicelex.encoders.trainable import TrainableEncoder
from voicelex.errors import DataError
from voicelex.evaluation.clip_scores import ClipScores
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import Head
from voicelex.model import ModelComponents
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.text.normalization import normalize_phrase
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.encoding import attach_embeddings, encode_dataset
from voicelex.training.gradient.closed_set import ClosedSetObjective
from voicelex.training.gradient.execution import ExecutionContext
from voicelex.training.gradient.linear_head import (
    RegressionObjective,
    collect_rated_clips,
    train_linear_layer,
)
from voicelex.training.gradient.loop import STATE_FILENAME, Schedule
from voicelex.training.gradient.open_set import PaperObjective
from voicelex.training.heads.add_words import add_words
from voicelex.training.heads.fit import fit_head
from voicelex.training.splits import Splits, split_dataset

logger = logging.getLogger(__name__)

type GradientObjective = PaperObjective | ClosedSetObjective | RegressionObjective


class TrainedModel(NamedTuple):
    """The output of a training mode, before it is evaluated and saved.

    Attributes:
        components: The encoders and the head.
        splits: The encoded training, validation and test speakers.
        clip_errors: The error message of each clip that was excluded.
        held_out_scores: Each training clip's scores from a fit without its speaker, if the mode has them.
        used_validation_split: Whether early stopping or calibration depended on the validation speakers.
    """

    components: ModelComponents
    splits: Splits
    clip_errors: list[str]
    held_out_scores: ClipScores | None = None
    used_validation_split: bool = False


@dataclass(frozen=True)
class TrainingData:
    """A labeled dataset and, optionally, precomputed embeddings that replace its audio."""

    dataset: Dataset
    embeddings: Mapping[str, Any] | None = None

    def compute_features(self, pipeline: EncoderPipeline, *, augment: bool) -> tuple[Dataset, list[str]]:
        """Return the dataset with clip features, and the error message of each clip that was excluded."""
        if self.embeddings is not None:
            return attach_embeddings(self.dataset, self.embeddings), []
        return encode_dataset(pipeline, self.dataset, augmenter=Augmenter() if augment else None)


@dataclass(frozen=True)
class GradientRun:
    """The configuration of a resumable gradient descent run.

    Attributes:
        schedule: The step count, learning rate and early stopping settings.
        execution: The device, precision and processes.
        state_directory: The directory for the resumable state and the validation log.
        settings: The other settings that a run must share with the run that it resumes.
    """

    schedule: Schedule
    execution: ExecutionContext
    state_directory: Path
    settings: dict[str, Any]

    def to_settings(self) -> dict[str, Any]:
        """Return all settings of the run, as settings.json and the model card record them."""
        return {
            **self.settings,
            **self.schedule.to_settings(),
            "processes": self.execution.process_count,
            "mixed_precision": self.execution.mixed_precision,
        }

    def train_layer(
        self, objective: GradientObjective, splits: Splits, encoder: TrainableEncoder | None
    ) -> np.ndarray:
        """Start or resume the run, and return the (outputs, embedding_dim + 1) affine layer."""
        with self.execution.run_main_process_first():
            self._prepare_state_directory(splits.train)
        return train_linear_layer(
            objective,
            splits.train,
            splits.validation,
            self.schedule,
            self.execution,
            encoder=encoder,
            state_directory=self.state_directory,
        )

    def _prepare_state_directory(self, training: Dataset) -> None:
        """Write settings.json, or raise if the directory has an unfinished run with a different one."""
        rated_clips = collect_rated_clips(training)
        ratings = {str(index): clips.ratings for index, clips in enumerate(rated_clips)}
        durations = [f"{clips.speaker.merged_features.duration:.2f}" for clips in rated_clips]
        data_fingerprint = compute_fingerprint(ratings, *durations)
        settings_json = json.dumps(self.to_settings() | {"data": data_fingerprint}, indent=1)

        settings_path = self.state_directory / "settings.json"
        has_unfinished_run = (self.state_directory / STATE_FILENAME).exists() and settings_path.exists()
        if has_unfinished_run and settings_path.read_text() != settings_json:
            raise DataError(
                f"{self.state_directory} holds an unfinished run with other settings or data. Delete it, or "
                "choose another output."
            )
        self.state_directory.mkdir(parents=True, exist_ok=True)
        with write_atomically(settings_path) as temporary_path:
            temporary_path.write_text(settings_json)


def extend_base_model(base: ModelComponents, training_data: TrainingData) -> TrainedModel:
    """Add the rated words of `training_data` to `base`, without changing the scores of its other words."""
    if not isinstance(base.head, AxesHead):
        raise DataError(
            "base has the paper's head, to which words cannot be added. Train from scratch with base=None."
        )
    dataset, clip_errors = training_data.compute_features(base.pipeline, augment=True)
    splits = split_dataset(dataset)
    head, held_out_scores = add_words(base.head, base.fingerprint, splits.train)

    trained_words = {normalize_phrase(word) for word in splits.train.words}
    base_words = (*base.head.words, *base.definitions)
    if redefined_words := [word for word in base_words if normalize_phrase(word) in trained_words]:
        logger.info("These words now have your meaning: %s.", ", ".join(redefined_words))
    definitions = {
        word: direction.project_onto_axes(base.head.axes, head.axes)
        for word, direction in base.definitions.items()
        if word not in trained_words
    }
    return TrainedModel(
        components=base._replace(head=head, definitions=definitions),
        splits=splits,
        clip_errors=clip_errors,
        held_out_scores=held_out_scores,
    )


def fit_from_scratch(pipeline: EncoderPipeline, training_data: TrainingData) -> TrainedModel:
    """Fit a new default head in closed form on the features of `pipeline`."""
    dataset, clip_errors = training_data.compute_features(pipeline, augment=True)
    splits = split_dataset(dataset)
    head, held_out_scores = fit_head(splits.train)
    return TrainedModel(
        components=create_components(pipeline, head),
        splits=splits,
        clip_errors=clip_errors,
        held_out_scores=held_out_scores,
    )


def train_with_gradient_descent(
    pipeline: EncoderPipeline,
    training_data: TrainingData,
    objective: GradientObjective,
    run: GradientRun,
    *,
    train_encoder: bool,
) -> TrainedModel:
    """Train a linear layer, and optionally the encoder, on `objective`, and build a head from the result.

    With `RegressionObjective` the layer is discarded, and the default head is fitted on the trained encoder.
    """
    uses_default_head = isinstance(objective, RegressionObjective)
    trainable_encoder = None
    initial_pipeline = pipeline
    if train_encoder and isinstance(pipeline.external_encoder, TrainableEncoder):
        trainable_encoder = pipeline.external_encoder
        # This pass only finds the usable clips, so the untrained encoder's embeddings are not needed.
        initial_pipeline = EncoderPipeline(pipeline.encoder)

    dataset, clip_errors = training_data.compute_features(initial_pipeline, augment=False)
    if not uses_default_head:
        _validate_complete_ratings(dataset)
    splits = split_dataset(dataset, validation_seed=run.schedule.seed, keep_all_words=not uses_default_head)
    layer = run.train_layer(objective, splits, trainable_encoder)

    if trainable_encoder is not None:
        # Training has changed the encoder's fingerprint and embeddings.
        pipeline = EncoderPipeline(pipeline.encoder, trainable_encoder)
        dataset, clip_errors = training_data.compute_features(pipeline, augment=uses_default_head)
        splits = split_dataset(
            dataset, validation_seed=run.schedule.seed, keep_all_words=not uses_default_head
        )

    if isinstance(objective, RegressionObjective):
        components = create_components(pipeline, fit_head(splits.train).head)
    else:
        head = objective.build_head(layer, splits.train, splits.validation)
        components = create_components(pipeline, head, objective.head_name)
    return TrainedModel(
        components=components, splits=splits, clip_errors=clip_errors, used_validation_split=True
    )


def create_components(pipeline: EncoderPipeline, head: Head, head_name: str = "default") -> ModelComponents:
    """Return the components of a new model, which has no defined words and no card yet."""
    return ModelComponents(pipeline=pipeline, head=head, head_name=head_name, definitions={}, card=None)


def _validate_complete_ratings(dataset: Dataset) -> None:
    """Raise `DataError` if a clip has ratings for some words but not for all."""
    for clips in collect_rated_clips(dataset):
        for word, word_ratings in zip(dataset.words, clips.ratings.T, strict=True):
            if np.isnan(word_ratings).any():
                raise DataError(
                    f"speaker {clips.speaker.name} has a rated clip with no rating for {word!r}. Only the "
                    "default objective accepts missing ratings."
                )
