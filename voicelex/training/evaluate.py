"""Evaluation of a model on labeled speakers, for the `voicelex evaluate` command."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from voicelex.checkpoint.format import Location
from voicelex.datasets.bundle import get_held_out_speakers, is_data_bundle, read_data_bundle
from voicelex.datasets.labels import Dataset
from voicelex.datasets.loading import read_labeled_dataset
from voicelex.errors import DataError
from voicelex.evaluation.clip_scores import ClipScores, create_scorer, score_speakers
from voicelex.evaluation.cross_validation import fit_folds, score_folds
from voicelex.evaluation.metrics import FOLD_COUNT
from voicelex.evaluation.trait_metrics import TRAIT_WORDS, compute_trait_metrics
from voicelex.evaluation.word_metrics import EvaluationMetrics, compute_metrics
from voicelex.heads.axes_head import AxesHead
from voicelex.manifests.options import ManifestOptions
from voicelex.model import ModelComponents
from voicelex.scoring.directions import UNSUPPORTED
from voicelex.scoring.scorer import Scorer
from voicelex.text.backends import TextBackend
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.augmentation.loading import load_training_augmenter
from voicelex.training.encoding import encode_dataset
from voicelex.training.heads.fit import fit_head
from voicelex.training.splits import find_rated_speakers, select_learnable_labels

logger = logging.getLogger(__name__)

_MIN_REFIT_SPEAKER_COUNT = 20


def evaluate_model(
    model: ModelComponents,
    data: Location,
    labels: Location | None = None,
    *,
    columns: Sequence[str] | None = None,
    refit: bool = False,
    text_backend: TextBackend | str | None = None,
    **manifest_options: Unpack[ManifestOptions],
) -> EvaluationMetrics:
    """Compare a model's scores with the labels in `data`.

    Args:
        model: The model to evaluate.
        data: A rating table, a LibriSpeech or LibriTTS directory, or the data bundle. The bundle also
            gives metrics for age, emotion and voice quality.
        labels: The LibriTTS-P directory, if `data` is a LibriSpeech or LibriTTS directory.
        columns: The table's rating columns. By default they are inferred.
        refit: Whether to ignore the model's head, and cross-validate new default heads on its encoder.
        text_backend: The text model for words outside the lexicon.
        **manifest_options: For a table, the options that settle an ambiguous column.
    """
    if refit and model.head.backbone_layers:
        raise DataError(
            "refit fits new heads on the compact encoder alone, so it cannot measure a large model. Leave "
            "out --refit, or use the base model."
        )
    is_bundle = labels is None and is_data_bundle(Path(data))
    if is_bundle:
        dataset = read_data_bundle(Path(data))
    else:
        dataset = read_labeled_dataset(data, labels, columns=columns, **manifest_options)
    augmenter = None
    if refit:
        augmenter = load_training_augmenter(Path(data)) if is_bundle else Augmenter()
    dataset, _ = encode_dataset(model.pipeline, dataset, augmenter=augmenter)

    rated_speaker_count = len(find_rated_speakers(dataset))
    evaluates_traits = is_bundle and (refit or isinstance(model.head, AxesHead))
    trait_words = TRAIT_WORDS if evaluates_traits else ()
    if refit:
        dataset = _select_refittable_words(dataset)
        clip_scores = cross_validate_head(dataset, [*dataset.words, *trait_words])
        method = (
            f"{rated_speaker_count} rated speakers in {FOLD_COUNT} speaker-disjoint folds. Each fold fits a "
            "new default head and its calibration on this model's encoder."
        )
    else:
        scorer = create_scorer(model.head, text_backend, model.definitions)
        dataset = _select_supported_words(dataset, scorer)
        clip_scores = score_speakers(scorer, dataset.speakers, [*dataset.words, *trait_words])
        method = (
            f"{rated_speaker_count} rated speakers, scored by the model as it is. If it was trained on any "
            "of them, these figures are too good: --refit cross-validates instead."
        )

    metrics = compute_metrics(method, clip_scores, dataset)
    if not evaluates_traits:
        return metrics
    # The bundled encoder was distilled from probes that were fitted on the other speakers' trait labels.
    held_out = dataset.select_speakers(get_held_out_speakers(dataset))
    return replace(metrics, traits=compute_trait_metrics(clip_scores, held_out))


def cross_validate_head(dataset: Dataset, words: Sequence[str], fold_count: int = FOLD_COUNT) -> ClipScores:
    """Score every clip on `words` with a default head that was fitted without the fold of its speaker."""
    folds = fit_folds(dataset, lambda training: fit_head(training).head, fold_count)
    return score_folds(list(folds), words)


def _select_refittable_words(dataset: Dataset) -> Dataset:
    """Keep the words that a head can learn from the speakers outside the test split."""
    training = dataset.exclude_speakers(speaker for speaker in dataset.speakers if speaker.split == "test")
    speaker_count = len(find_rated_speakers(training))
    if speaker_count < _MIN_REFIT_SPEAKER_COUNT:
        raise DataError(
            f"{speaker_count} speakers outside the test split have ratings and usable audio; --refit needs "
            f"at least {_MIN_REFIT_SPEAKER_COUNT}."
        )
    learnable = select_learnable_labels(training)
    return replace(dataset, words=learnable.words, classes=learnable.classes)


def _select_supported_words(dataset: Dataset, scorer: Scorer) -> Dataset:
    """Keep the words that `scorer` can score, and log the others."""
    output_names = {spec.name for spec in scorer.head.categorical_outputs}
    if not dataset.words and output_names.isdisjoint(dataset.classes):
        raise DataError(
            f"this model has no classes for {', '.join(map(repr, dataset.classes))}. Train it on them."
        )
    if not dataset.words:
        return dataset
    sources = scorer.get_vocabulary(dataset.words).sources
    unsupported = [word for word, source in zip(dataset.words, sources, strict=True) if source == UNSUPPORTED]
    if unsupported:
        if len(unsupported) == len(dataset.words):
            raise DataError(
                f"this model can score none of the rated words, such as {unsupported[0]!r}. Train it on them."
            )
        logger.warning("This model cannot score %s, so the metrics exclude them.", ", ".join(unsupported))
    return replace(dataset, words=tuple(word for word in dataset.words if word not in unsupported))
