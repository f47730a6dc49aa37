"""Speech segments with the outputs of Whisper, Silero VAD, wav2vec2 and Praat, cached in a file per speaker.

These teachers are too slow to run at every training step.
"""

import functools
import math
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from voicelex.atomic_io import write_atomically
from voicelex.audio.constants import HOP_LENGTH
from voicelex.audio.source import Audio
from voicelex.audio.windows import load_samples
from voicelex.datasets.labels import LabeledSpeaker
from voicelex.encoders.backbone_config import WHISPER_SMALL, BackboneConfig
from voicelex.training.distillation.cache_keys import compute_segments_key
from voicelex.training.distillation.phonetics import compute_praat_frames
from voicelex.training.distillation.teachers import (
    WAV2VEC2_BASE,
    SpeechActivityTeacher,
    SyllableTeacher,
    SyllableTeacherConfig,
    WhisperTeacher,
)

WHISPER_TEACHER_CONFIG = replace(WHISPER_SMALL, layers=(3, 6, 9), window_seconds=30)
SYLLABLE_TEACHER_CONFIG = WAV2VEC2_BASE
CHUNK_FRAMES = 8  # Whisper's states are stored as means over chunks of this many frames.
INT16_MAX = 32_767
_MIN_SEGMENT_CHUNKS = 5  # 0.8 s
_MAX_SEGMENT_CHUNKS = 75  # 12 s


class TeacherSegment(NamedTuple):
    """A clip, or a section of a long clip, with the teachers' outputs for it.

    Attributes:
        clip_index: The index into `LabeledSpeaker.clips`.
        peak: The peak amplitude before `samples` was normalized.
        samples: The peak-normalized int16 waveform. Its length is a whole number of chunks.
        praat_frames: Shape (frames, 3), with the fields of `PraatFrames` as columns.
        speech_probabilities: Shape (frames,), from Silero VAD.
        is_syllable_onset: Shape (frames,), boolean, from wav2vec2.
        whisper_states: Shape (chunks, state_dim), float16.
    """

    clip_index: int
    peak: float
    samples: Tensor
    praat_frames: Tensor
    speech_probabilities: Tensor
    is_syllable_onset: Tensor
    whisper_states: Tensor


class _Teachers(NamedTuple):
    whisper: WhisperTeacher
    speech_activity: SpeechActivityTeacher
    syllables: SyllableTeacher


def load_teacher_segments(
    speakers: Sequence[LabeledSpeaker], cache_directory: Path
) -> Iterator[list[TeacherSegment]]:
    """Yield each speaker's segments, after computing those that are not in `cache_directory`."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    cache_paths = [cache_directory / f"{compute_segments_key(speaker)}.pt" for speaker in speakers]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        futures = [
            pool.submit(
                _write_speaker_segments,
                WHISPER_TEACHER_CONFIG,
                SYLLABLE_TEACHER_CONFIG,
                speaker.clips,
                cache_path,
            )
            for speaker, cache_path in zip(speakers, cache_paths, strict=True)
            if not cache_path.exists()
        ]
        for future in tqdm(futures, desc="teachers", disable=None):
            future.result()
    for cache_path in cache_paths:
        yield [TeacherSegment(*fields) for fields in torch.load(cache_path, weights_only=True)]


def compute_chunk_means(frame_values: Tensor) -> Tensor:
    """Average over each chunk of `CHUNK_FRAMES` frames: (frames, ...) to (chunks, ...)."""
    return frame_values.unflatten(0, (-1, CHUNK_FRAMES)).mean(1)


@functools.cache
def _load_worker_teachers(
    whisper_config: BackboneConfig, syllable_config: SyllableTeacherConfig
) -> _Teachers:
    torch.set_num_threads(1)  # This runs only in the pool, which has one process per core.
    return _Teachers(
        WhisperTeacher(whisper_config), SpeechActivityTeacher(), SyllableTeacher(syllable_config)
    )


def _write_speaker_segments(
    whisper_config: BackboneConfig,
    syllable_config: SyllableTeacherConfig,
    clips: Sequence[Audio],
    cache_path: Path,
) -> None:
    teachers = _load_worker_teachers(whisper_config, syllable_config)
    segments = []
    for clip_index, clip in enumerate(clips):
        for samples in split_waveform(load_samples(clip)):
            segments.append(_run_teachers(teachers, clip_index, samples))
    with write_atomically(cache_path) as temporary_path:
        torch.save([tuple(segment) for segment in segments], temporary_path)


def split_waveform(samples: np.ndarray) -> list[np.ndarray]:
    """Split into near-equal sections of whole chunks, dropping any that is too short or silent."""
    chunk_length = CHUNK_FRAMES * HOP_LENGTH
    chunk_count = len(samples) // chunk_length
    chunks = samples[: chunk_count * chunk_length].reshape(-1, chunk_length)
    sections = np.array_split(chunks, max(1, math.ceil(chunk_count / _MAX_SEGMENT_CHUNKS)))
    return [section.ravel() for section in sections if len(section) >= _MIN_SEGMENT_CHUNKS and section.any()]


def quantize_waveform(samples: np.ndarray) -> tuple[Tensor, float]:
    """Return the peak-normalized int16 waveform, and the original peak amplitude."""
    peak = float(np.abs(samples).max())
    return torch.from_numpy((samples * (INT16_MAX / peak)).astype(np.int16)), peak


def _run_teachers(teachers: _Teachers, clip_index: int, samples: np.ndarray) -> TeacherSegment:
    quantized_samples, peak = quantize_waveform(samples)
    return TeacherSegment(
        clip_index=clip_index,
        peak=peak,
        samples=quantized_samples,
        praat_frames=torch.from_numpy(np.column_stack(compute_praat_frames(samples))).float(),
        speech_probabilities=teachers.speech_activity(samples),
        is_syllable_onset=teachers.syllables(samples),
        whisper_states=compute_chunk_means(teachers.whisper(samples)).half(),
    )
