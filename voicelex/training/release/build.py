"""Rebuilding of the bundled weights from the data bundle and the sources."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from huggingface_hub import ModelCard

from voicelex.checkpoint.model_card import create_predictor_card
from voicelex.datasets.bundle import read_data_bundle
from voicelex.datasets.encoder_training_set import read_encoder_training_set
from voicelex.datasets.examples import Examples
from voicelex.datasets.head_datasets import HeadDatasets, read_head_datasets
from voicelex.datasets.labels import Dataset
from voicelex.encoders.base import Device, resolve_device
from voicelex.encoders.compact.model import CompactEncoder
from voicelex.encoders.compact.network import StageChannels
from voicelex.errors import VoicelexError
from voicelex.evaluation.metrics import assign_folds
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.paper_head import PaperHead
from voicelex.lise.decomposer import LISEDecomposer
from voicelex.lise.naming import assign_component_names
from voicelex.model import create_checkpoint
from voicelex.predictor import AttributePredictor, get_engine
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.runtime.serialization import load_default_pipeline
from voicelex.scoring.adapter import create_word_embedder
from voicelex.scoring.term_resolver import create_term_resolver
from voicelex.text.backends import resolve_backend
from voicelex.text.embedding import embed_attributes
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.augmentation.loading import load_training_augmenter
from voicelex.training.distillation.recipe import create_random_encoder, train_encoder
from voicelex.training.fine_tuning.recipe import DEFAULT_FINE_TUNING_STEPS, fine_tune_encoder
from voicelex.training.fine_tuning.targets import WhisperStatistics
from voicelex.training.gradient.execution import create_execution_context
from voicelex.training.gradient.linear_head import collect_rated_clips, train_linear_layer
from voicelex.training.gradient.loop import Schedule
from voicelex.training.gradient.open_set import PaperObjective, compute_layer_outputs
from voicelex.training.heads.affect import add_affect_axes
from voicelex.training.heads.fit import FittedHead, fit_head
from voicelex.training.heads.validation import replace_axis_validations, validate_trait_axes
from voicelex.training.model_card import format_recall_table, format_validation_table
from voicelex.training.modes import create_components
from voicelex.training.release.acoustic_checks import compute_acoustic_validations
from voicelex.training.release.backbone_features import (
    LARGE_BACKBONE,
    BackboneCache,
    attach_backbone_datasets,
)
from voicelex.training.release.credits import CREDITS, LARGE_MODEL_CREDITS, LICENSE
from voicelex.training.release.features import encode_head_datasets
from voicelex.training.release.large_head import fit_large_head
from voicelex.training.release.recording_checks import compute_recording_validations
from voicelex.training.release.releases import compute_released_axes
from voicelex.training.speaker_projection.fit import refit_speaker_projection

DEFAULT_ENCODER_STEPS = 18_000
_WORD_LABEL_SOURCE = "LibriTTS-P's ratings"
_MAX_PAPER_REFERENCE_SPEAKERS = 320  # each adds 3 kB to the wheel


def rebuild_bundled_weights(
    data_directory: Path,
    output_directory: Path,
    *,
    cache_directory: Path,
    sources_directory: Path,
    steps: int | None = None,
    from_scratch: bool = False,
    fine_tune: bool = False,
    channels: StageChannels | None = None,
    device: Device = None,
) -> None:
    """Train the encoder, fit everything that depends on it, and write the four bundled checkpoints.

    Args:
        data_directory: The data bundle.
        output_directory: The directory in which to write `default`, `large`, `text` and `lise`.
        cache_directory: The directory for teacher outputs, the training state and the backbone's
            statistics. An interrupted run resumes from it.
        sources_directory: The directory of unpacked sources. It needs `common-voice-en`,
            `common-voice-2017`, `coswara`, `harper-valley` and `voicenet-yodas`.
        steps: The number of training steps. 0 keeps the bundled encoder.
        from_scratch: Whether distillation starts from random weights instead of the bundled encoder.
        fine_tune: Whether the bundled encoder replaces the slow teachers of distillation.
        channels: The widths to which fine-tuning prunes the network. None keeps the bundled encoder's.
        device: The torch device. By default CUDA if it is available.
    """
    if steps is None:
        steps = DEFAULT_FINE_TUNING_STEPS if fine_tune else DEFAULT_ENCODER_STEPS
    if from_scratch and fine_tune:
        raise VoicelexError("fine_tune needs a trained encoder, so it excludes from_scratch. Give only one.")
    if from_scratch and not steps:
        raise VoicelexError("from_scratch with steps=0 would save an untrained encoder. Give steps above 0.")
    if channels is not None and not (fine_tune and steps):
        raise VoicelexError("channels prunes the encoder, which needs fine_tune and steps above 0.")
    resolved_device = resolve_device(device)
    bundle = read_data_bundle(data_directory)
    datasets = read_head_datasets(bundle, data_directory, sources_directory)
    augmenter = load_training_augmenter(data_directory)
    encoder = create_random_encoder() if from_scratch else load_default_pipeline("cpu").encoder
    if steps:
        training_set = read_encoder_training_set(bundle, data_directory, sources_directory)
        settings = (augmenter, cache_directory, steps, resolved_device)
        if fine_tune:
            whisper = _compute_whisper_statistics(encoder, datasets, augmenter, cache_directory)
            encoder = fine_tune_encoder(encoder, training_set, whisper, *settings, channels)
        else:
            encoder = train_encoder(encoder, training_set, *settings)
        encoder = refit_speaker_projection(encoder, training_set.dataset.speakers, augmenter)

    # Encoding in float32 makes the fitted weights independent of the processor.
    pipeline = EncoderPipeline(encoder.to(resolved_device), precision="float32")
    datasets = encode_head_datasets(pipeline, datasets, augmenter)
    base = fit_base_head(pipeline, datasets, data_directory)
    save_base_models(pipeline, base.head, datasets, output_directory)

    cache = BackboneCache(cache_directory / "backbone", encoder, LARGE_BACKBONE)
    backbone_datasets = attach_backbone_datasets(datasets, cache, augmenter)
    large_head = fit_large_head(base, backbone_datasets, LARGE_BACKBONE.layers)
    save_large_model(cache.pipeline, large_head, output_directory / "large")


def _compute_whisper_statistics(
    encoder: CompactEncoder, datasets: HeadDatasets, augmenter: Augmenter, cache_directory: Path
) -> WhisperStatistics:
    """Run the backbone on the clips that the large head is fitted on, which then finds them in the cache."""
    encoded = encode_head_datasets(EncoderPipeline(encoder), datasets, augmenter)
    cache = BackboneCache(cache_directory / "backbone", encoder, LARGE_BACKBONE)
    attached = attach_backbone_datasets(encoded, cache, augmenter)
    return WhisperStatistics.from_dataset(Dataset.concatenate([attached.training, attached.voicenet]))


def fit_base_head(pipeline: EncoderPipeline, datasets: HeadDatasets, data_directory: Path) -> FittedHead:
    """Fit all axes but the affect axes, and validate the traits and measures on the held-out speakers."""
    fitted = fit_head(datasets.training, label_source=_WORD_LABEL_SOURCE)
    held_out = datasets.validation
    head = validate_trait_axes(fitted.head, held_out)
    validations = compute_acoustic_validations(head, held_out)
    validations |= compute_recording_validations(pipeline, head, held_out, data_directory)
    return fitted._replace(head=replace_axis_validations(head, validations))


def save_base_models(
    pipeline: EncoderPipeline, base_head: AxesHead, datasets: HeadDatasets, output_directory: Path
) -> None:
    """Add the affect axes, the paper's head and the decomposer, and write `default`, `text` and `lise`."""
    head = _add_released_axes(add_affect_axes(base_head, Examples(datasets.training), datasets.voicenet))
    heads = {"default": head, "paper": _train_paper_head(datasets.training)}
    create_checkpoint(pipeline, heads, {}, _create_card(head, CREDITS)).save(output_directory / "default")
    _save_word_embeddings(head, output_directory / "text")
    predictor = AttributePredictor(create_components(pipeline, head))
    _fit_and_save_decomposer(predictor, datasets.training, output_directory / "lise")


def save_large_model(pipeline: EncoderPipeline, head: AxesHead, output_directory: Path) -> None:
    """Write the large model, which names the default model's compact encoder and does not copy it."""
    card = _create_card(head, LARGE_MODEL_CREDITS)
    heads = {"default": _add_released_axes(head)}
    create_checkpoint(pipeline, heads, {}, card, copy_encoder=False).save(output_directory)


def _add_released_axes(head: AxesHead) -> AxesHead:
    return replace(head, compatible_axis_sets=compute_released_axes(head))


def _train_paper_head(dataset: Dataset) -> PaperHead:
    """Train the paper's head on all rated speakers, and calibrate it by cross-validation on a subset."""
    backend = resolve_backend(None)
    objective = PaperObjective(embed_attributes(dataset.words, backend, "speech"), backend.name, "speech")
    schedule = Schedule(patience=None)
    execution = create_execution_context("cpu")

    rated = dataset.select_speakers(clips.speaker for clips in collect_rated_clips(dataset))
    stride = math.ceil(len(rated.speakers) / _MAX_PAPER_REFERENCE_SPEAKERS)
    calibration = rated.select_speakers(rated.speakers[::stride])
    calibration_clips = collect_rated_clips(calibration)
    folds = assign_folds(len(calibration.speakers))
    held_out_outputs = np.empty((len(calibration_clips), objective.word_vectors.shape[1]))
    for fold in np.unique(folds):
        fold_clips = [calibration_clips[row] for row in np.flatnonzero(folds == fold)]
        training = rated.exclude_speakers(clips.speaker for clips in fold_clips)
        fold_layer = train_linear_layer(objective, training, training, schedule, execution)
        held_out_outputs[folds == fold] = compute_layer_outputs(fold_layer, fold_clips)

    layer = train_linear_layer(objective, rated, rated, schedule, execution)
    # With no training speakers here, the head stores only the calibration subset as its reference group.
    return objective.build_head(layer, rated.select_speakers([]), calibration, held_out_outputs)


def _create_card(head: AxesHead, credits: str) -> str:
    sections = [
        "## Measured figures of the default head\n\nPearson's r between an axis's score and its labels. "
        "LibriTTS-P's ratings and VoiceNet's votes are cross-validated by speaker. The other labels are of "
        f"speakers that nothing was fitted on.\n\n{format_validation_table(head)}\n"
    ]
    if head.categorical_outputs:
        sections.append(
            "## Accents and languages\n\nAn accent is an impression of how someone sounds. It is not "
            "evidence of their origin, and must not be used for decisions about people. Each recall is "
            f"for single clips, cross-validated by speaker.\n\n{format_recall_table(head)}\n"
        )
    return create_predictor_card(*sections, credits, license=LICENSE)


def _save_word_embeddings(head: AxesHead, output_directory: Path) -> None:
    """Save the text embeddings of the words that the adapter is fitted on."""
    words = create_term_resolver(head, None).get_adapter_training_words()
    create_word_embedder(None).to_checkpoint(words).save(output_directory)


def _fit_and_save_decomposer(predictor: AttributePredictor, dataset: Dataset, output_directory: Path) -> None:
    """Fit LISE on one embedding per speaker, name its components, and save it with license and credits."""
    engine = get_engine(predictor)
    speaker_names = ["/".join(speaker.key) for speaker in dataset.speakers]
    speaker_features = (speaker.merged_features for speaker in dataset.speakers)
    descriptions = list(engine.describe_features(speaker_features, engine.build_vocabulary()))
    decomposer = LISEDecomposer(random_state=0).fit(descriptions)
    descriptions_by_speaker = dict(zip(speaker_names, descriptions, strict=True))
    checkpoint = assign_component_names(decomposer, descriptions_by_speaker).to_checkpoint()

    card = ModelCard(f"{checkpoint.card}\n{CREDITS}")
    card.data["license"] = LICENSE
    replace(checkpoint, card=str(card)).save(output_directory)
