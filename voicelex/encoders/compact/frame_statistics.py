"""Conversion of the network's per-frame outputs to sums, and of sums to physical measures.

Every statistic is a sum, so that a long clip can be encoded one window at a time. Weights are continuous
functions of the outputs, so that rounding differences between batches cannot flip a decision.
"""

import math
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from voicelex.audio.constants import MAX_BANDWIDTH_HZ, MAX_C50_DB, MAX_SNR_DB
from voicelex.encoders.compact.network import (
    MIN_PITCH_HZ,
    PITCH_BINS_PER_OCTAVE,
    PITCH_TARGET_STD_BINS,
    FrameOutput,
)
from voicelex.encoders.measures import compute_pause_weights

_MIN_VOICED_FRACTION = 0.08  # of the speech; below it, as in a whisper, no pitch is reported
_NORMAL_IQR = 1.349  # the interquartile range of a standard normal distribution
# A fixed window resolves a high voice's harmonics better, so the cepstral peak is normalized to 150 Hz.
_CEPSTRAL_PEAK_DB_PER_OCTAVE = 5.5
_CLIPPING_BASELINE = 2e-4  # the fraction that the network predicts for an unclipped frame, which is never 0
_MIN_CONFIDENT_FRACTION = 0.28  # separates quiet acted speech from most held-out non-speech sounds
# Training speakers mixed with equally loud music stay above this.
_MIN_CONFIDENT_FRACTION_WITH_MUSIC = 0.6
_EPSILON = 1e-6


class FrameStatistics(NamedTuple):
    """Per-frame statistics of shape (batch, frames), or their sums over time.

    `speech`, `voiced`, `timbre_weight`, `speech_or_pause` and `c50_weight` are weights. Each other field is
    multiplied by the preceding weight, so sum(field) / sum(weight) is its weighted mean.
    """

    speech: Tensor
    confidence: Tensor  # rises from 0 to 1 as the probability of speech goes from 0.9 to 1
    syllables: Tensor  # per second
    level: Tensor  # dBFS
    bandwidth: Tensor  # Hz
    overlap: Tensor  # probability
    dropout: Tensor  # fraction of the samples

    voiced: Tensor
    jitter: Tensor  # percent
    harmonicity: Tensor  # dB

    timbre_weight: Tensor  # voiced speech, falling back on all speech for a whisper
    brightness: Tensor  # dB
    breathiness: Tensor  # dB

    speech_or_pause: Tensor
    noise: Tensor  # power relative to the speech
    music: Tensor  # probability
    clipped: Tensor  # fraction of the samples
    mos: Tensor  # logit

    c50_weight: Tensor
    c50: Tensor  # dB

    @classmethod
    def from_sums(cls, frame_sums: Tensor) -> Self:
        """Name the leading columns of (..., statistics + pitch bins) sums."""
        return cls(*frame_sums[..., : len(cls._fields)].unbind(-1))


# Column indices in the result of `sum_frame_groups`.
SPEECH_INDEX = FrameStatistics._fields.index("speech")
CONFIDENCE_INDEX = FrameStatistics._fields.index("confidence")
SYLLABLE_INDEX = FrameStatistics._fields.index("syllables")
VOICED_INDEX = FrameStatistics._fields.index("voiced")
_SPEECH_OR_PAUSE_INDEX = FrameStatistics._fields.index("speech_or_pause")
_MUSIC_INDEX = FrameStatistics._fields.index("music")
_PITCH_HISTOGRAM_OFFSET = len(FrameStatistics._fields)


def compute_speech_weights(frame_outputs: Tensor) -> Tensor:
    """Return (..., frames) weights that rise from 0 to 1 as the speech probability goes from 0.35 to 0.65."""
    probabilities = frame_outputs[..., FrameOutput.SPEECH.value].sigmoid()
    return ((probabilities - 0.35) / 0.3).clamp(0, 1)


def compute_frame_statistics(
    frame_outputs: Tensor, speech_weights: Tensor, timbre: tuple[Tensor, Tensor], level_db: Tensor
) -> FrameStatistics:
    """Weight the per-frame predictions for summation over time.

    Args:
        frame_outputs: The network's predictions, of shape (batch, frames, len(FrameOutput)).
        speech_weights: Weights of shape (batch, frames), which are 0 in the padding.
        timbre: The brightness and breathiness from `TimbreMeasures`, each of shape (batch, frames).
        level_db: Each clip's speech level in dBFS, of shape (batch, 1).
    """
    values = dict(zip(FrameOutput, frame_outputs.unbind(2), strict=True))
    probabilities = dict(zip(FrameOutput, frame_outputs.sigmoid().unbind(2), strict=True))
    brightness_db, breathiness_db = timbre
    confidence = ((probabilities[FrameOutput.SPEECH] - 0.9) / 0.1).clamp_min(0)
    noise_power = (values[FrameOutput.NOISE].clamp_max(30) * (math.log(10) / 10)).exp()
    clipped_fraction = (probabilities[FrameOutput.CLIPPED] - _CLIPPING_BASELINE).clamp_min(0)
    # On gated speech of training speakers, probabilities under 0.5 were mostly silence between words.
    dropout_fraction = ((probabilities[FrameOutput.DROPOUT] - 0.5) / 0.4).clamp(0, 1)

    voiced = speech_weights * ((probabilities[FrameOutput.VOICED] - 0.3) / 0.4).clamp(0, 1)
    timbre_weight = voiced + 0.01 * speech_weights
    speech_or_pause = speech_weights + compute_pause_weights(speech_weights)
    c50_weight = speech_or_pause * probabilities[FrameOutput.C50_WEIGHT]
    return FrameStatistics(
        speech=speech_weights,
        confidence=speech_weights * confidence,
        syllables=speech_weights * values[FrameOutput.SYLLABLES],
        level=speech_weights * level_db,
        bandwidth=speech_weights * values[FrameOutput.BANDWIDTH],
        overlap=speech_weights * probabilities[FrameOutput.OVERLAP],
        dropout=speech_weights * dropout_fraction,
        voiced=voiced,
        jitter=voiced * values[FrameOutput.JITTER],
        harmonicity=voiced * values[FrameOutput.HARMONICITY],
        timbre_weight=timbre_weight,
        brightness=timbre_weight * (brightness_db + values[FrameOutput.BRIGHTNESS]),
        breathiness=timbre_weight * (breathiness_db + values[FrameOutput.BREATHINESS]),
        speech_or_pause=speech_or_pause,
        noise=speech_or_pause * noise_power,
        music=speech_or_pause * probabilities[FrameOutput.MUSIC],
        clipped=speech_or_pause * clipped_fraction,
        mos=speech_or_pause * values[FrameOutput.MOS],
        c50_weight=c50_weight,
        c50=c50_weight * values[FrameOutput.C50],
    )


def sum_frame_groups(statistics: FrameStatistics, pitch_logits: Tensor, group_frames: int) -> Tensor:
    """Sum the statistics over each group of `group_frames` frames, and append its pitch histogram.

    Returns:
        Sums of shape (batch, groups, len(statistics) + N_PITCH_BINS). Histograms are weighted by voicing.
    """
    # Doubling the logits squares the probabilities, so that uncertain frames do not widen the histogram.
    pitch_probabilities = (2 * pitch_logits).softmax(2).unflatten(1, (-1, group_frames))
    histograms = statistics.voiced.unflatten(1, (-1, 1, group_frames)) @ pitch_probabilities
    group_sums = torch.stack(statistics, dim=1).unflatten(2, (-1, group_frames)).sum(3).mT
    return torch.cat([group_sums, histograms[:, :, 0]], dim=2)


def contains_speech(frame_sums: Any) -> Any:
    """Return whether the detector's mean confidence in a window is as high as it is for real speech.

    An instrument can resemble a voice, so the threshold rises as the probability of music goes from 0.5 to 1.

    Args:
        frame_sums: One window's sums, as an array or tensor of shape (statistics + pitch bins,).
    """
    music_probability = frame_sums[_MUSIC_INDEX] / (frame_sums[_SPEECH_OR_PAUSE_INDEX] + _EPSILON)
    music_weight = (2 * music_probability - 1).clip(min=0)
    threshold_range = _MIN_CONFIDENT_FRACTION_WITH_MUSIC - _MIN_CONFIDENT_FRACTION
    threshold = _MIN_CONFIDENT_FRACTION + music_weight * threshold_range
    return frame_sums[CONFIDENCE_INDEX] > threshold * frame_sums[SPEECH_INDEX]


def compute_voice_measures(frame_sums: Tensor) -> Tensor:
    """Convert (batch, statistics + pitch bins) sums to the columns of `VOICE_MEASURE_NAMES`.

    Pitch, pitch movement, roughness and harmonicity are NaN for a clip with too little voicing.
    """
    sums = FrameStatistics.from_sums(frame_sums + _EPSILON)
    pitch_hz, pitch_std_semitones = _summarize_pitch(frame_sums[:, _PITCH_HISTOGRAM_OFFSET:], sums.voiced)
    has_pitch = sums.voiced > _MIN_VOICED_FRACTION * sums.speech
    cepstral_correction_db = _CEPSTRAL_PEAK_DB_PER_OCTAVE * torch.log2(pitch_hz.clamp(80, 260) / 150)
    nan_if_unvoiced = torch.where(has_pitch, 0, torch.nan)
    measures = [
        pitch_hz + nan_if_unvoiced,
        pitch_std_semitones + nan_if_unvoiced,
        sums.syllables / sums.speech,
        100 * (1 - sums.speech / sums.speech_or_pause),
        sums.brightness / sums.timbre_weight,
        sums.breathiness / sums.timbre_weight + cepstral_correction_db * has_pitch,
        sums.jitter / sums.voiced + nan_if_unvoiced,
        sums.harmonicity / sums.voiced + nan_if_unvoiced,
        100 * sums.voiced / sums.speech,
    ]
    return torch.stack(measures, dim=1)


def _summarize_pitch(histograms: Tensor, voiced_frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return the median pitch in Hz and its standard deviation in semitones, each of shape (batch,).

    For bin probabilities p with cumulative sums c, quantile q is at bin sum(clamp((q - c) / p + 1, 0, 1)) -
    0.5, which is a differentiable form of linear interpolation. The variance is (IQR / 1.349)^2, less the
    variance of the squared Gaussian that each frame contributes.

    Args:
        histograms: Pitch histograms of shape (batch, N_PITCH_BINS).
        voiced_frames: The total of each histogram, of shape (batch,).
    """
    probabilities = (histograms[:, None] / voiced_frames[:, None, None]).clamp_min(1e-12)
    quantiles = torch.arange(1, 4, device=histograms.device)[:, None] / 4
    fractions_below_quantile = ((quantiles - probabilities.cumsum(2)) / probabilities + 1).clamp(0, 1)
    lower_bin, median_bin, upper_bin = (fractions_below_quantile.sum(2) - 0.5).unbind(1)
    median_hz = MIN_PITCH_HZ * torch.exp2(median_bin / PITCH_BINS_PER_OCTAVE)
    variance = ((upper_bin - lower_bin) / _NORMAL_IQR).square() - PITCH_TARGET_STD_BINS**2 / 2
    std_semitones = variance.clamp_min(0.01).sqrt() * (12 / PITCH_BINS_PER_OCTAVE)
    return median_hz, std_semitones


def compute_recording_measures(frame_sums: Tensor) -> Tensor:
    """Convert (batch, statistics + pitch bins) sums to the columns of `RECORDING_MEASURE_NAMES`."""
    sums = FrameStatistics.from_sums(frame_sums)
    speech_frames = sums.speech + _EPSILON
    speech_or_pause_frames = sums.speech_or_pause + _EPSILON
    measures = [
        (-10 * torch.log10(sums.noise / speech_or_pause_frames + 1e-12)).clamp_max(MAX_SNR_DB),
        (sums.c50 / (sums.c50_weight + _EPSILON)).clamp_max(MAX_C50_DB),
        (sums.bandwidth / speech_frames).clamp_max(MAX_BANDWIDTH_HZ),
        100 * sums.clipped / speech_or_pause_frames,
        sums.level / speech_frames,
        sums.music / speech_or_pause_frames,
        sums.overlap / speech_frames,
        convert_logit_to_mos(sums.mos / speech_or_pause_frames),
        100 * sums.dropout / speech_frames,
    ]
    return torch.stack(measures, dim=1)


def convert_logit_to_mos(mean_logit: Tensor) -> Tensor:
    """Map the mean of `FrameOutput.MOS` over a clip to a mean opinion score: 1 + 4 sigmoid(mean_logit)."""
    return 1 + 4 * mean_logit.sigmoid()
