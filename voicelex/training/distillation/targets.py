"""Frame-level and recording-level training targets for the cached teacher segments."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from voicelex.audio.constants import BIN_HZ, FFT_SIZE, HOP_LENGTH, MAX_BANDWIDTH_HZ, MAX_C50_DB
from voicelex.audio.source import to_clip
from voicelex.datasets.labels import LabeledSpeaker
from voicelex.training.distillation.phonetics import compute_frame_syllable_rates
from voicelex.training.distillation.teacher_cache import INT16_MAX, TeacherSegment

# LibriTTS-R went through speech restoration, and is the only corpus known to have no reverberation.
_RESTORED_CORPUS = "libritts-r"
_ASSUMED_MIN_C50_DB = 8.0  # For all other corpora.
# The bias that each corpus's Opus encoding adds to the breathiness measure. It was measured by encoding
# LibriSpeech with the same settings.
_CODEC_BREATHINESS_DB = {"common-voice": 0.4, "crema-d": 0.4, _RESTORED_CORPUS: 0.2}
_MIN_SPEECH_PROBABILITY = 0.5  # Silero VAD's default threshold.
_MIN_SPEECH_FRAMES = 25
_MIN_PAUSE_FRAMES = 12


class FrameTarget(IntEnum):
    """The columns of a tensor of frame targets. NaN marks a value that is undefined or unknown."""

    SPEECH = 0  # 1 for speech, otherwise 0
    SYLLABLE_RATE = 1  # syllables per second
    PITCH = 2  # Hz
    HARMONICITY = 3  # dB
    JITTER = 4  # percent


@dataclass(frozen=True, eq=False)
class TrainingSegment:
    """A teacher segment with its targets. The quality of the original recording is known only as bounds.

    Attributes:
        speaker_index: The index into the list of training speakers.
        teacher_segment: The audio and the teachers' outputs.
        frame_targets: Shape (frames, len(FrameTarget)).
        level_db: The level of the speech before normalization.
        snr_bounds_db: Lower and upper bounds on the signal-to-noise ratio.
        min_c50_db: A lower bound on the clarity index.
        min_bandwidth_hz: A lower bound on the bandwidth.
        codec_breathiness_db: The bias of the breathiness measure that is due to the corpus's codec.
    """

    speaker_index: int
    teacher_segment: TeacherSegment
    frame_targets: Tensor
    level_db: float
    snr_bounds_db: tuple[float, float]
    min_c50_db: float
    min_bandwidth_hz: float
    codec_breathiness_db: float

    @property
    def samples(self) -> np.ndarray:
        """The peak-normalized float32 waveform."""
        return self.teacher_segment.samples.numpy().astype(np.float32) / INT16_MAX

    @property
    def speech_mask(self) -> Tensor:
        """A float tensor of shape (frames,) that is 1 for speech and 0 elsewhere."""
        return self.frame_targets[:, FrameTarget.SPEECH]


def build_training_segments(
    speakers: Sequence[LabeledSpeaker], segments_by_speaker: Iterable[list[TeacherSegment]]
) -> list[TrainingSegment]:
    """Compute the targets of every segment that has at least 0.5 s of speech, and drop the others.

    Args:
        speakers: The training speakers.
        segments_by_speaker: The teacher segments of each speaker, in the same order.
    """
    training_segments = []
    for speaker_index, teacher_segments in enumerate(segments_by_speaker):
        for teacher_segment in teacher_segments:
            clip_path = Path(to_clip(speakers[speaker_index].clips[teacher_segment.clip_index]).audio)
            segment = _build_training_segment(speaker_index, teacher_segment, clip_path)
            if segment is not None:
                training_segments.append(segment)
    return training_segments


def compute_frame_power(samples: np.ndarray) -> np.ndarray:
    """Return the (frames,) power of a waveform whose length is a whole number of frames. It is never 0."""
    return samples.reshape(-1, HOP_LENGTH).var(axis=1) + 1e-10


def detect_speech(frame_power: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Mark frames that are near a candidate and above the background, then fill in stop closures."""
    power_db = 10 * np.log10(frame_power)
    background_db, peak_db = np.percentile(power_db, [5, 95])
    is_loud = power_db > np.clip(background_db + 8, peak_db - 33, peak_db - 16)
    is_near_candidate = ndimage.maximum_filter1d(is_candidate, 13)
    return ndimage.grey_closing(is_loud & is_near_candidate, size=7)


def _build_training_segment(
    speaker_index: int, teacher_segment: TeacherSegment, clip_path: Path
) -> TrainingSegment | None:
    samples = teacher_segment.samples.float() / INT16_MAX
    praat_frames = teacher_segment.praat_frames
    frame_power = compute_frame_power(samples.numpy())

    has_pitch = praat_frames[:, 0].isfinite()
    # Voiced frames also count, so that sustained vowels are speech whatever their probability.
    is_speech_candidate = (teacher_segment.speech_probabilities > _MIN_SPEECH_PROBABILITY) | has_pitch
    is_speech = detect_speech(frame_power, is_speech_candidate.numpy())
    if is_speech.sum() < _MIN_SPEECH_FRAMES:
        return None

    speech_column = torch.from_numpy(is_speech)[:, None]
    syllable_rates = compute_frame_syllable_rates(teacher_segment.is_syllable_onset.numpy(), is_speech)
    syllable_column = torch.from_numpy(syllable_rates)[:, None]
    praat_columns = praat_frames.where(speech_column, torch.nan)
    is_restored = _RESTORED_CORPUS in clip_path.parts
    return TrainingSegment(
        speaker_index=speaker_index,
        teacher_segment=teacher_segment,
        frame_targets=torch.cat([speech_column, syllable_column, praat_columns], dim=1).float(),
        level_db=float(10 * np.log10(frame_power[is_speech].mean() * teacher_segment.peak**2)),
        snr_bounds_db=_estimate_snr_bounds(frame_power, is_speech, is_restored=is_restored),
        min_c50_db=MAX_C50_DB if is_restored else _ASSUMED_MIN_C50_DB,
        min_bandwidth_hz=_estimate_min_bandwidth(samples),
        codec_breathiness_db=max(_CODEC_BREATHINESS_DB.get(name, 0) for name in clip_path.parts),
    )


def _estimate_snr_bounds(
    frame_power: np.ndarray, is_speech: np.ndarray, *, is_restored: bool
) -> tuple[float, float]:
    """Bound the SNR in dB. The noise power is between that of the quietest frames and that of the pauses."""
    speech_power = frame_power[is_speech].mean()
    pause_power = frame_power[~ndimage.maximum_filter1d(is_speech, 5)]
    has_pauses = len(pause_power) >= _MIN_PAUSE_FRAMES
    floor_snr_db = float(10 * np.log10(speech_power / np.percentile(frame_power, 3)))

    if is_restored:
        min_snr_db = floor_snr_db - 5 if has_pauses else max(floor_snr_db, 45)
        return min_snr_db, np.inf
    if not has_pauses:
        return floor_snr_db - 3, np.inf
    pause_snr_db = float(10 * np.log10(speech_power / np.percentile(pause_power, 70)))
    return min(pause_snr_db - 1, floor_snr_db - 2), floor_snr_db


def _estimate_min_bandwidth(samples: Tensor) -> float:
    """Return the highest frequency, in Hz, within 55 dB of the peak of the long-term spectrum."""
    spectra = torch.fft.rfft(samples.unfold(0, FFT_SIZE, FFT_SIZE) * torch.hann_window(FFT_SIZE))
    power = spectra.abs().square().mean(0)
    highest_bin = (power > power.max() * 10**-5.5).nonzero().max()
    bandwidth_hz = float(highest_bin) * BIN_HZ
    return MAX_BANDWIDTH_HZ if bandwidth_hz > 7_400 else bandwidth_hz
