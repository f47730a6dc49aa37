"""The fine-tuning pipeline, from labeled audio to an encoder. Every stage is cached.

A trained encoder replaces the slow teachers of distillation: Praat, wav2vec2, Resemblyzer and Whisper's
states for each frame. Silero VAD, Distill-MOS, the simulations, the speaker labels and Whisper's pooled
statistics add what that encoder has not learned.
"""

from pathlib import Path

import torch

from voicelex.atomic_io import write_atomically
from voicelex.checkpoint.format import compute_fingerprint
from voicelex.datasets.encoder_training_set import EncoderTrainingSet
from voicelex.encoders.compact.model import CompactEncoder
from voicelex.encoders.compact.network import StageChannels
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.distillation import cache_keys
from voicelex.training.distillation.examples import ExampleSampler
from voicelex.training.fine_tuning.pool import ExamplePool
from voicelex.training.fine_tuning.segments import load_segments
from voicelex.training.fine_tuning.targets import (
    FineTuningTargets,
    WhisperStatistics,
    compute_fine_tuning_targets,
)
from voicelex.training.fine_tuning.trainer import fine_tune_student

DEFAULT_FINE_TUNING_STEPS = 3_900


def fine_tune_encoder(
    initial_encoder: CompactEncoder,
    training_set: EncoderTrainingSet,
    whisper: WhisperStatistics,
    augmenter: Augmenter,
    cache_directory: Path,
    steps: int,
    device: torch.device,
    channels: StageChannels | None = None,
) -> CompactEncoder:
    """Label segments, compute their targets, and train an encoder on a pool of examples.

    Args:
        initial_encoder: A trained encoder on the CPU, whose voice outputs are preserved. It is not modified.
        training_set: The training speakers and the calls.
        whisper: Whisper's statistics for at least one clip of most speakers.
        augmenter: The source of degradations and non-speech sounds.
        cache_directory: Where each stage stores its results. An interrupted run resumes from them.
        steps: The number of optimizer steps.
        device: The device of the student. The teachers always run on the CPU.
        channels: The widths to prune the network to first. None keeps those of `initial_encoder`.

    Returns:
        The fine-tuned encoder, on the CPU.
    """
    dataset = training_set.dataset
    segments_key = _extend_key(
        compute_fingerprint(
            initial_encoder.to_tensors(), *map(cache_keys.compute_segments_key, dataset.speakers)
        ),
        "segments",
    )
    segments = load_segments(
        initial_encoder, dataset.speakers, cache_directory / f"fine-tuning-segments-{segments_key}"
    )

    # The targets and the examples depend on the same code and data as those of distillation.
    data_key = compute_fingerprint({}, segments_key, cache_keys.compute_targets_key(dataset, augmenter))
    targets_key = _extend_key(
        compute_fingerprint({"deltas": whisper.augmentation_deltas}, data_key), "targets"
    )
    targets_path = cache_directory / f"fine-tuning-targets-{targets_key}.pt"
    if not targets_path.exists():
        with write_atomically(targets_path) as temporary_path:
            torch.save(
                tuple(compute_fine_tuning_targets(initial_encoder, segments, dataset, whisper)),
                temporary_path,
            )
    targets = FineTuningTargets(*torch.load(targets_path, weights_only=True))

    pool_key = _extend_key(
        cache_keys.compute_training_key(data_key, initial_encoder, training_set.calls, steps=0), "pool"
    )
    pool_directory = cache_directory / f"fine-tuning-pool-{pool_key}"
    pool = ExamplePool(pool_directory, ExampleSampler(segments, training_set, augmenter), initial_encoder)

    training_key = _extend_key(targets_key, "pruning", "student", "losses", "trainer")
    channels = channels or initial_encoder.channels
    state_directory = pool_directory / "-".join(map(str, ["encoder", training_key, *channels, steps]))
    student = fine_tune_student(initial_encoder, pool, targets, channels, steps, state_directory, device)
    return student.export_encoder()


def _extend_key(key: str, *module_names: str) -> str:
    """Return a cache key that also depends on the code of some modules of this package."""
    return compute_fingerprint(
        {}, key, cache_keys.hash_modules(f"{__package__}.{name}" for name in module_names)
    )
