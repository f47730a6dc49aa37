"""Validation of the pitch and pace axes against independent measurements."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voicelex.audio.constants import FRAME_RATE, HOP_LENGTH
from voicelex.audio.windows import load_samples
from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.evaluation.clip_scores import create_scorer, score_speakers
from voicelex.evaluation.metrics import compute_correlations
from voicelex.heads.base import Head
from voicelex.heads.outputs import ValidationResult
from voicelex.manifests.tables import read_lines
from voicelex.training.distillation.phonetics import compute_praat_frames, find_syllable_onsets


def compute_acoustic_validations(head: Head, held_out: Dataset) -> dict[str, ValidationResult]:
    """Validate pitch on Common Voice's home recordings, and pace on dev-other, which has transcripts.

    Args:
        head: The head to validate.
        held_out: Encoded speakers that the encoder was not trained on.
    """
    common_voice = [speaker for speaker in held_out.speakers if speaker.corpus == "common-voice"]
    dev_other = [speaker for speaker in held_out.speakers if "dev-other" in Path(speaker.clips[0]).parts]
    log_pitches = [_compute_median_log_pitch(path) for path in _get_encoded_paths(common_voice)]
    syllable_rates = [compute_syllable_rate(path) for path in _get_encoded_paths(dev_other)]
    return {
        "pitch": _validate_axis(head, "pitch", common_voice, log_pitches, "Praat's pitch"),
        "pace": _validate_axis(head, "pace", dev_other, syllable_rates, "transcripts' syllable rate"),
    }


def compute_syllable_rate(path: Path) -> float:
    """Return a LibriSpeech clip's syllables per second according to its transcript, or NaN without one.

    The duration runs from the first to the last frame within 20 dB of the 95th percentile of frame power.
    """
    syllable_count = sum(len(find_syllable_onsets(word)) for word in _read_transcript(path))
    if not syllable_count:
        return np.nan
    samples = load_samples(path)
    frame_count = len(samples) // HOP_LENGTH
    frame_powers = samples[: frame_count * HOP_LENGTH].reshape(-1, HOP_LENGTH).var(axis=1)
    active_frames = np.flatnonzero(frame_powers > np.percentile(frame_powers, 95) / 100)
    seconds = np.ptp(active_frames) / FRAME_RATE
    return float(syllable_count / seconds)


def _read_transcript(path: Path) -> list[str]:
    """Return the words of a LibriSpeech clip, from the transcript file in its directory."""
    for transcript_path in path.parent.glob("*.txt"):
        for _, line in read_lines(transcript_path):
            utterance_id, *words = line.split()
            if utterance_id == path.stem:
                return words
    return []


def _compute_median_log_pitch(path: Path) -> float:
    """Return the logarithm of Praat's median pitch in Hz, or NaN if no frame is voiced."""
    pitches_hz = compute_praat_frames(load_samples(path)).pitch_hz
    voiced_pitches_hz = pitches_hz[np.isfinite(pitches_hz)]
    if not len(voiced_pitches_hz):
        return np.nan
    return float(np.log(np.median(voiced_pitches_hz)))


def _validate_axis(
    head: Head, axis: str, speakers: Sequence[LabeledSpeaker], targets: Sequence[float], label_source: str
) -> ValidationResult:
    """Correlate the scores of the speakers' encoded clips with `targets`, which has one value per clip."""
    scores = score_speakers(create_scorer(head), speakers, [axis]).scores[axis]
    correlation = compute_correlations(scores[:, None], np.array(targets)[:, None])[0]
    return ValidationResult(float(correlation), label_source)


def _get_encoded_paths(speakers: Sequence[LabeledSpeaker]) -> list[Path]:
    return [speaker.clips[clip_index] for speaker in speakers for clip_index in speaker.clip_features]
