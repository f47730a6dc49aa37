"""The distillation losses: on pooled outputs, on voice measures and on recording measures."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from voicelex.encoders.compact.frame_statistics import convert_logit_to_mos
from voicelex.encoders.compact.network import (
    MIN_PITCH_HZ,
    N_PITCH_BINS,
    OUTPUT_SCALES,
    PITCH_BINS_PER_OCTAVE,
    PITCH_TARGET_STD_BINS,
    FrameOutput,
)
from voicelex.encoders.measures import compute_pause_weights
from voicelex.training.distillation.batches import (
    CLASSIFIED_ROWS,
    CLEAN_COPY_COUNT,
    REAL_ROWS_END,
    SYNTHETIC_ROWS_END,
    WHISPER_ROWS_END,
    Batch,
)
from voicelex.training.distillation.examples import ExampleBatch
from voicelex.training.distillation.student import SpeakerOutput, StudentOutput
from voicelex.training.distillation.teacher_cache import CHUNK_FRAMES
from voicelex.training.distillation.teacher_probes import SPEAKER_LEVEL_TRAITS, TRAITS, VOICENET_TRAITS

_MIN_SPEECH_FRAMES = 20  # Crops with less speech are excluded from the crop-level losses.
# Every other trait has weight 1. VoiceNet's 40 emotions together weigh as much as the six acted ones.
_TRAIT_WEIGHTS = {"sex": 2.0, "age": 4.0} | dict.fromkeys(VOICENET_TRAITS, 0.15)
_SOFTMAX_SCALE = 24
_CROP_MEAN_WEIGHT = 4
_MAX_JITTER_PERCENT = 10


def compute_losses(output: StudentOutput, batch: Batch, *, margin: float) -> dict[str, Tensor]:
    """Compute every unweighted scalar loss, keyed by its name in `trainer.LOSS_WEIGHTS`.

    Args:
        output: The student's predictions for `batch`.
        batch: The targets.
        margin: The additive margin of the speaker classification losses, in units of cosine similarity.
    """
    has_speech = find_speech_rows(batch.examples)
    return {
        **_compute_whisper_losses(output, batch, has_speech),
        "consistency": _compute_consistency_loss(output.pooled, has_speech),
        "same_speaker": _compute_same_speaker_loss(output, batch, has_speech),
        "nested_speaker_class": _compute_class_loss(output.nested_speaker, batch, has_speech, margin),
        "nested_speaker_embedding": _compute_embedding_loss(output.nested_speaker, batch, has_speech),
        "speaker_class": _compute_class_loss(output.speaker, batch, has_speech, margin),
        "speaker_embedding": _compute_embedding_loss(output.speaker, batch, has_speech),
        **_compute_voice_losses(output, batch.examples),
        **compute_recording_losses(output.frame_outputs, batch.examples),
    }


def find_speech_rows(examples: ExampleBatch) -> Tensor:
    """Return the (rows,) boolean mask of the examples with enough speech for the crop-level losses."""
    return examples.speech_mask.sum(1) >= _MIN_SPEECH_FRAMES


def _compute_whisper_losses(output: StudentOutput, batch: Batch, has_speech: Tensor) -> dict[str, Tensor]:
    """Regress on Whisper's projected states, per chunk and per crop, and on its probes' traits."""
    speech_fractions = batch.examples.speech_mask[:REAL_ROWS_END].unflatten(1, (-1, CHUNK_FRAMES)).mean(2)
    chunk_errors = (output.chunk_states - batch.whisper_states).square().mean(2)
    target_means = compute_weighted_mean(batch.whisper_states, speech_fractions[..., None], dim=1)
    mean_errors = (output.mean_states - target_means).square().mean(1)
    trait_rows = slice(WHISPER_ROWS_END)
    return {
        "chunk_states": compute_weighted_mean(chunk_errors, speech_fractions),
        "mean_states": compute_weighted_mean(mean_errors, has_speech[:REAL_ROWS_END]),
        "traits": compute_trait_loss(output.traits, batch.traits[trait_rows], has_speech[trait_rows]),
    }


def compute_trait_loss(predictions: Tensor, targets: Tensor, row_weights: Tensor) -> Tensor:
    """Regress (rows, len(TRAITS)) `predictions` on `targets`, which are NaN where unknown."""
    # Twice the Huber loss equals the squared error for small errors.
    errors = 2 * F.huber_loss(predictions, targets.nan_to_num(), reduction="none", delta=1.5)
    column_weights = targets.new_tensor([_TRAIT_WEIGHTS.get(name, 1) for name in TRAITS])
    return compute_weighted_mean(errors, targets.isfinite() * row_weights[:, None] * column_weights)


def _compute_consistency_loss(pooled: Tensor, has_speech: Tensor) -> Tensor:
    """Compute the mean squared difference between the pooled statistics of clean and degraded copies."""
    clean = pooled[:CLEAN_COPY_COUNT]
    degraded = pooled[CLEAN_COPY_COUNT : 2 * CLEAN_COPY_COUNT]
    return compute_weighted_mean((clean - degraded).square().mean(1), has_speech[:CLEAN_COPY_COUNT])


def _compute_same_speaker_loss(output: StudentOutput, batch: Batch, has_speech: Tensor) -> Tensor:
    """Penalize differences in identity, sex and age between two rows of one speaker, whatever the emotion."""
    rows = list(CLASSIFIED_ROWS)
    is_usable = has_speech[rows] & batch.has_speaker_id
    is_same_class = batch.speaker_classes[:, None] == batch.speaker_classes
    is_pair = (is_same_class & is_usable[:, None] & is_usable).triu(1)
    embeddings = F.normalize(output.embeddings[rows])
    traits = output.traits[rows, : len(SPEAKER_LEVEL_TRAITS)]
    trait_differences = (traits[:, None] - traits).square().mean(2)
    return compute_weighted_mean(1 - embeddings @ embeddings.T + trait_differences, is_pair)


def _compute_class_loss(output: SpeakerOutput, batch: Batch, has_speech: Tensor, margin: float) -> Tensor:
    errors = compute_margin_softmax_errors(output.class_similarities, batch.speaker_classes, margin)
    return compute_weighted_mean(errors, has_speech[list(CLASSIFIED_ROWS)] & batch.has_speaker_id)


def compute_margin_softmax_errors(similarities: Tensor, classes: Tensor, margin: float) -> Tensor:
    """Compute each row's additive-margin softmax loss (Wang et al., 2018), from (rows, classes) cosines.

    The logit of class j is s (cos_j - margin) if j is the true class, and s cos_j otherwise.
    """
    margins = similarities.new_full((len(similarities), 1), -margin)
    logits = _SOFTMAX_SCALE * similarities.scatter_add(1, classes[:, None], margins)
    return F.cross_entropy(logits, classes, reduction="none")


def _compute_embedding_loss(output: SpeakerOutput, batch: Batch, has_speech: Tensor) -> Tensor:
    """Compute the mean cosine distance to the speaker teacher's embeddings."""
    similarities = F.cosine_similarity(output.teacher_embeddings, batch.speaker_embeddings)
    return compute_weighted_mean(1 - similarities, has_speech[:SYNTHETIC_ROWS_END])


def _compute_voice_losses(output: StudentOutput, examples: ExampleBatch) -> dict[str, Tensor]:
    """Compute the losses on voicing, pitch, syllable rate and voice quality."""
    frames = output.frame_outputs
    speech, syllable_rate, pitch_hz, harmonicity_db, jitter_percent = examples.frame_targets.unbind(-1)
    is_voiced = pitch_hz.isfinite()
    is_single_speaker = examples.single_speaker_mask
    timbre_weights = (is_voiced + 0.05 * speech) * is_single_speaker
    brightness_db, breathiness_db = output.timbre_offsets.unbind(-1)
    breathiness_db = breathiness_db - examples.codec_breathiness_db[:, None]
    jitter_percent = jitter_percent.clamp_max(_MAX_JITTER_PERCENT)
    return {
        "voiced": _compute_binary_loss(frames, FrameOutput.VOICED, is_voiced.float(), is_single_speaker),
        "pitch": _compute_pitch_loss(output.pitch_logits[is_voiced], pitch_hz[is_voiced]),
        "syllables": compute_regression_loss(frames, FrameOutput.SYLLABLES, syllable_rate, speech),
        "harmonicity": compute_regression_loss(frames, FrameOutput.HARMONICITY, harmonicity_db),
        "jitter": compute_regression_loss(frames, FrameOutput.JITTER, jitter_percent),
        "brightness": compute_regression_loss(frames, FrameOutput.BRIGHTNESS, brightness_db, timbre_weights),
        "breathiness": compute_regression_loss(
            frames, FrameOutput.BREATHINESS, breathiness_db, timbre_weights
        ),
    }


def compute_recording_losses(frames: Tensor, examples: ExampleBatch) -> dict[str, Tensor]:
    """Compute the losses on speech activity and on every recording measure, from (rows, frames, outputs).

    The crop-level estimates use the same weights as `encoders.compact.frame_statistics` at inference.
    """
    has_speech = find_speech_rows(examples)
    speech = examples.speech_mask
    speech_and_pauses = speech + compute_pause_weights(speech)
    noise_db = frames[..., FrameOutput.NOISE]
    noise_power = (noise_db.clamp_max(30) * (math.log(10) / 10)).exp()
    snr_db = -10 * torch.log10(compute_weighted_mean(noise_power, speech_and_pauses, dim=1) + 1e-12)
    c50_weights = speech_and_pauses * frames[..., FrameOutput.C50_WEIGHT].sigmoid()
    c50_db = compute_weighted_mean(frames[..., FrameOutput.C50], c50_weights, dim=1)
    bandwidth_hz = compute_weighted_mean(frames[..., FrameOutput.BANDWIDTH], speech, dim=1)
    snr_bounds, c50_bounds, bandwidth_bounds = examples.recording_bounds.unbind(1)

    # A frame's noise level is known only where the added noise is 4 dB above the source's own.
    has_noise_label = examples.noise_db > 4 - examples.min_source_snr_db[:, None]
    noise_errors = _compute_smooth_l1((noise_db - examples.noise_db) / OUTPUT_SCALES[FrameOutput.NOISE])
    has_music = examples.has_music[:, None].expand_as(speech)
    clipping_weights = speech_and_pauses * examples.has_clipping_label[:, None]
    mos = convert_logit_to_mos(compute_weighted_mean(frames[..., FrameOutput.MOS], speech_and_pauses, dim=1))
    mos_errors = (mos - examples.mos.nan_to_num()).square()
    return {
        "speech": F.binary_cross_entropy_with_logits(frames[..., FrameOutput.SPEECH], speech),
        "snr": _compute_interval_loss(snr_db, FrameOutput.NOISE, snr_bounds, has_speech),
        "c50": _compute_interval_loss(c50_db, FrameOutput.C50, c50_bounds, has_speech),
        "bandwidth": _compute_interval_loss(
            bandwidth_hz, FrameOutput.BANDWIDTH, bandwidth_bounds, has_speech
        ),
        "frame_noise": compute_weighted_mean(noise_errors, speech_and_pauses * has_noise_label),
        "music": _compute_binary_loss(frames, FrameOutput.MUSIC, has_music, speech_and_pauses),
        "clipped": _compute_binary_loss(
            frames, FrameOutput.CLIPPED, examples.clipped_fraction, clipping_weights
        ),
        "overlap": _compute_binary_loss(frames, FrameOutput.OVERLAP, examples.overlap, speech),
        "dropouts": _compute_binary_loss(frames, FrameOutput.DROPOUT, examples.dropout_fraction, speech),
        "mos": compute_weighted_mean(mos_errors, has_speech & examples.mos.isfinite()),
    }


def _compute_pitch_loss(logits: Tensor, pitch_hz: Tensor) -> Tensor:
    """Compute the cross-entropy of (frames, N_PITCH_BINS) logits to a Gaussian centered on each pitch."""
    target_bins = torch.log2(pitch_hz / MIN_PITCH_HZ) * PITCH_BINS_PER_OCTAVE
    bins = torch.arange(N_PITCH_BINS, device=pitch_hz.device)
    z_scores = (bins - target_bins[:, None]) / PITCH_TARGET_STD_BINS
    target_probabilities = (-0.5 * z_scores.clamp(-8, 8).square()).softmax(-1)
    return F.cross_entropy(logits, target_probabilities)


def compute_regression_loss(
    frames: Tensor, column: FrameOutput, targets: Tensor, weights: Tensor | float = 1.0
) -> Tensor:
    """Compute the squared error per frame, plus that of each crop's mean, ignoring NaN targets.

    The second term has the larger weight because only means over a clip are reported.
    """
    errors = (frames[..., column] - targets.nan_to_num()) / OUTPUT_SCALES[column]
    frame_weights = targets.isfinite() * weights
    crop_errors = compute_weighted_mean(errors, frame_weights, dim=1)
    crop_loss = compute_weighted_mean(crop_errors.square(), frame_weights.sum(1))
    return compute_weighted_mean(errors.square(), frame_weights) + _CROP_MEAN_WEIGHT * crop_loss


def _compute_binary_loss(frames: Tensor, column: FrameOutput, targets: Tensor, weights: Tensor) -> Tensor:
    errors = F.binary_cross_entropy_with_logits(frames[..., column], targets, reduction="none")
    return compute_weighted_mean(errors, weights)


def _compute_interval_loss(estimates: Tensor, column: FrameOutput, bounds: Tensor, weights: Tensor) -> Tensor:
    """Penalize the distance from each estimate to its interval in (rows, 2) `bounds`. It is 0 inside."""
    lower, upper = bounds.unbind(1)
    distances = (estimates - estimates.detach().clamp(lower, upper)) / OUTPUT_SCALES[column]
    return compute_weighted_mean(_compute_smooth_l1(distances), weights)


def _compute_smooth_l1(errors: Tensor) -> Tensor:
    return F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=0.15)


def compute_weighted_mean(values: Tensor, weights: Tensor, dim: int | None = None) -> Tensor:
    """Return sum(values * weights) / sum(weights), or 0 where all weights are 0."""
    return (values * weights).sum(dim) / weights.sum(dim).clamp_min(1e-3)
