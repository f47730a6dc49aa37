"""Training segments for fine-tuning, labeled by Silero VAD and by the initial encoder's pitch tracker.

Praat and wav2vec2 are not needed, because the voice outputs are anchored and not learned again.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from voicelex.atomic_io import write_atomically
from voicelex.audio.constants import HOP_LENGTH
from voicelex.audio.windows import load_samples
from voicelex.datasets.labels import LabeledSpeaker
from voicelex.encoders.compact.model import CompactEncoder, pad_and_normalize
from voicelex.encoders.compact.network import MIN_PITCH_HZ, PADDING_FRAMES, PITCH_BINS_PER_OCTAVE, FrameOutput
from voicelex.encoders.compact.precision import create_fastest_encoder
from voicelex.training.distillation.targets import TrainingSegment, build_training_segments
from voicelex.training.distillation.teacher_cache import TeacherSegment, quantize_waveform, split_waveform
from voicelex.training.distillation.teachers import SpeechActivityTeacher

_SPEAKERS_PER_FILE = 250


def load_segments(
    encoder: CompactEncoder, speakers: Sequence[LabeledSpeaker], directory: Path
) -> list[TrainingSegment]:
    """Return the segments of `speakers`, after labeling those that are not yet in `directory`.

    The waveforms are memory-mapped.
    """
    directory.mkdir(parents=True, exist_ok=True)
    encoder = create_fastest_encoder(encoder)
    teacher = SpeechActivityTeacher()
    segments_by_speaker = []
    groups = list(itertools.batched(speakers, _SPEAKERS_PER_FILE, strict=False))
    for index, group in enumerate(tqdm(groups, desc="segments", disable=None)):
        path = directory / f"{index}.pt"
        if not path.exists():
            records = [list(map(tuple, _label_speaker(encoder, teacher, speaker))) for speaker in group]
            with write_atomically(path) as temporary_path:
                torch.save(records, temporary_path)
        for speaker_records in torch.load(path, weights_only=True, mmap=True):
            segments_by_speaker.append([TeacherSegment(*fields) for fields in speaker_records])
    return build_training_segments(speakers, segments_by_speaker)


def _label_speaker(
    encoder: CompactEncoder, teacher: SpeechActivityTeacher, speaker: LabeledSpeaker
) -> list[TeacherSegment]:
    segments = []
    for clip_index, clip in enumerate(speaker.clips):
        for samples in split_waveform(load_samples(clip)):
            quantized_samples, peak = quantize_waveform(samples)
            pitch_hz = _track_pitch(encoder, samples)
            unknown = torch.full_like(pitch_hz, torch.nan)
            segment = TeacherSegment(
                clip_index=clip_index,
                peak=peak,
                samples=quantized_samples,
                praat_frames=torch.stack([pitch_hz, unknown, unknown], dim=1),
                speech_probabilities=teacher(samples),
                is_syllable_onset=torch.zeros(len(pitch_hz), dtype=torch.bool),
                whisper_states=torch.empty(0),
            )
            segments.append(segment)
    return segments


@torch.no_grad()
def _track_pitch(encoder: CompactEncoder, samples: np.ndarray) -> Tensor:
    """Return the encoder's pitch in Hz, of shape (frames,), with NaN for unvoiced frames."""
    padded, frame_mask, _ = pad_and_normalize(torch.from_numpy(samples)[None], None)
    spectra = encoder.spectrum(padded, frame_mask)
    output = encoder.network(spectra.bands, spectra.details, frame_mask)
    frames = slice(PADDING_FRAMES, PADDING_FRAMES + len(samples) // HOP_LENGTH)
    pitch_hz = MIN_PITCH_HZ * 2 ** (output.pitch_logits[0, frames].argmax(1) / PITCH_BINS_PER_OCTAVE)
    return pitch_hz.where(output.frame_outputs[0, frames, FrameOutput.VOICED] > 0, torch.nan)
