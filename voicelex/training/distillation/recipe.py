"""The distillation pipeline, from labeled audio to a trained encoder. Every stage is cached."""

from dataclasses import replace
from pathlib import Path

import torch

from voicelex.atomic_io import write_atomically
from voicelex.datasets.encoder_training_set import EncoderTrainingSet
from voicelex.encoders.compact.model import CompactEncoder
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.distillation.batches import BatchSampler
from voicelex.training.distillation.cache_keys import compute_targets_key, compute_training_key
from voicelex.training.distillation.targets import TrainingSegment, build_training_segments
from voicelex.training.distillation.teacher_cache import load_teacher_segments
from voicelex.training.distillation.teacher_probes import DistillationTargets, compute_teacher_targets
from voicelex.training.distillation.trainer import distill_encoder


def create_random_encoder() -> CompactEncoder:
    """Create an untrained encoder. Its weights are seeded, so that an interrupted run finds its state."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return CompactEncoder(measures_quality=True).eval()


def train_encoder(
    initial_encoder: CompactEncoder,
    training_set: EncoderTrainingSet,
    augmenter: Augmenter,
    cache_directory: Path,
    steps: int,
    device: torch.device,
) -> CompactEncoder:
    """Run the teachers, compute their targets and train an encoder on them.

    Args:
        initial_encoder: The encoder whose weights initialize the student. It is not modified.
        training_set: The training speakers, their labels and the calls.
        augmenter: The source of degradations and non-speech sounds.
        cache_directory: Where each stage stores its results. An interrupted run resumes from them.
        steps: The number of optimizer steps.
        device: The device of the student. The teachers always run on the CPU.

    Returns:
        The trained encoder, on the CPU.
    """
    dataset = training_set.dataset
    teacher_segments = load_teacher_segments(dataset.speakers, cache_directory / "segments")
    segments = build_training_segments(dataset.speakers, teacher_segments)

    targets_key = compute_targets_key(dataset, augmenter)
    targets_path = cache_directory / f"targets-{targets_key}.pt"
    if not targets_path.exists():
        with write_atomically(targets_path) as temporary_path:
            torch.save(tuple(compute_teacher_targets(segments, dataset, augmenter)), temporary_path)
    segments = [_drop_whisper_states(segment) for segment in segments]
    teacher_targets = DistillationTargets(*torch.load(targets_path, weights_only=True))

    sampler = BatchSampler(segments, teacher_targets, training_set, augmenter)
    training_key = compute_training_key(targets_key, initial_encoder, training_set.calls, steps)
    state_directory = cache_directory / f"encoder-{training_key}"
    student = distill_encoder(initial_encoder, sampler, steps, state_directory, device)
    return student.export_encoder()


def _drop_whisper_states(segment: TrainingSegment) -> TrainingSegment:
    """Release the full states, which use more memory than the audio. Training needs only their projection."""
    teacher_segment = segment.teacher_segment._replace(whisper_states=torch.empty(0))
    return replace(segment, teacher_segment=teacher_segment)
