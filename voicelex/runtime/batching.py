"""Grouping of a stream of windows into batches of similar length, and padding of those batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.encoders.compact.model import GROUP_SAMPLES

# A CPU is fastest while a batch's activations fit in its cache. A GPU needs much larger batches.
_CPU_BATCH_SECONDS = 36
_GPU_BATCH_SECONDS = 600
# The fixed cost of a forward pass, as the number of samples that take as long to encode.
_CPU_OVERHEAD_SAMPLES = 40_000
_GPU_OVERHEAD_SAMPLES = 4_000_000
_BACKBONE_OVERHEAD_DIVISOR = 10  # a backbone raises the cost of a sample far more than the fixed cost
# The number of batches whose windows are sorted together. More give less padding but need more memory.
_CPU_SORTED_BATCH_COUNT = 6
_GPU_SORTED_BATCH_COUNT = 2
_LENGTH_SIGNIFICANT_BITS = 3  # of a rounded length, which gives four lengths in each octave


class Window(NamedTuple):
    """A part of a clip that is encoded as one row of a batch.

    Attributes:
        samples: The mono 16 kHz samples, as a NumPy array or as a tensor on the model's device. A window
            without samples is never encoded.
        position: The window's index in its clip.
        clip: The caller's record of the clip.
    """

    samples: Any
    position: int
    clip: Any

    @property
    def is_on_device(self) -> bool:
        """Whether the samples need no transfer from the host."""
        return isinstance(self.samples, Tensor)


@dataclass
class BatchPolicy:
    """The limits on a batch.

    Attributes:
        max_samples: The largest padded size. A longer window forms a batch by itself.
        max_padding_samples: The most padding that a batch's shorter windows may need.
        sorted_batch_count: The number of batches whose windows are sorted by length together.
        rounds_shapes: Whether to pad to one of a few shapes. cuDNN and cuFFT plan each new shape, which
            takes longer than running it.
    """

    max_samples: int
    max_padding_samples: int
    sorted_batch_count: int
    rounds_shapes: bool

    @classmethod
    def from_device(
        cls, device: torch.device, max_batch_seconds: float | None = None, *, has_backbone: bool = False
    ) -> Self:
        """Return the policy for `device`. `max_batch_seconds` overrides its default size."""
        is_cpu = device.type == "cpu"
        default_seconds = _CPU_BATCH_SECONDS if is_cpu else _GPU_BATCH_SECONDS
        overhead_samples = _CPU_OVERHEAD_SAMPLES if is_cpu else _GPU_OVERHEAD_SAMPLES
        if has_backbone:
            overhead_samples //= _BACKBONE_OVERHEAD_DIVISOR
        return cls(
            max_samples=round(float(max_batch_seconds or default_seconds) * SAMPLE_RATE),
            max_padding_samples=overhead_samples,
            sorted_batch_count=_CPU_SORTED_BATCH_COUNT if is_cpu else _GPU_SORTED_BATCH_COUNT,
            rounds_shapes=not is_cpu,
        )

    def compute_shape(self, window_count: int, max_length: int) -> tuple[int, int]:
        """Return the (rows, samples) to which a batch is padded."""
        if not self.rounds_shapes:
            return window_count, max_length
        group_count = _round_up(-(-max_length // GROUP_SAMPLES), _LENGTH_SIGNIFICANT_BITS)
        return _round_up(window_count, significant_bits=1), group_count * GROUP_SAMPLES

    def compute_capacity(self, max_length: int) -> int:
        """Return the number of windows of up to `max_length` samples that fit in a batch, at least 1."""
        _, row_length = self.compute_shape(1, max_length)
        capacity = max(1, self.max_samples // row_length)
        return 1 << (capacity.bit_length() - 1) if self.rounds_shapes else capacity


def group_into_batches(windows: Iterable[Window], policy: BatchPolicy) -> Iterator[list[Window]]:
    """Yield batches of windows of similar length, holding back a bounded amount of audio.

    A batch's windows are either all on the host or all on the device. A batch may be empty, so that the
    caller regains control during a long run of windows without samples.
    """
    pending_windows: list[Window] = []
    received_samples = 0
    for window in windows:
        length = len(window.samples)
        if 2 * length > policy.max_samples:  # it cannot share a batch
            yield [window]
        elif length:
            pending_windows.append(window)
        received_samples += length or SAMPLE_RATE
        if received_samples >= policy.sorted_batch_count * policy.max_samples:
            yield from split_by_length(pending_windows, policy) or [[]]
            pending_windows = []
            received_samples = 0
    yield from split_by_length(pending_windows, policy)


def split_by_length(windows: Iterable[Window], policy: BatchPolicy) -> list[list[Window]]:
    """Sort windows from the longest to the shortest, and split them into batches that `policy` allows."""
    batches: list[list[Window]] = []
    max_length = capacity = padding_samples = 0
    for window in sorted(windows, key=lambda window: (window.is_on_device, -len(window.samples))):
        length = len(window.samples)
        padding_samples += max_length - length
        has_room = bool(batches) and len(batches[-1]) < capacity
        has_room = has_room and padding_samples <= policy.max_padding_samples
        if has_room and window.is_on_device == batches[-1][0].is_on_device:
            batches[-1].append(window)
        else:
            batches.append([window])
            max_length = length
            capacity = policy.compute_capacity(length)
            padding_samples = 0
    return batches


class PaddedBatch:
    """A batch in the form that reaches the device in a single transfer.

    The constructor does the work on the host, so any thread may call it. The values of the padding are
    arbitrary, because the model ignores them.

    Args:
        windows: The windows, longest first.
        policy: The source of the padded shape.
        device: The model's device.
    """

    def __init__(self, windows: Sequence[Window], policy: BatchPolicy, device: torch.device) -> None:
        self.windows = windows
        self._device = device
        lengths = [len(window.samples) for window in windows]
        self.shape = policy.compute_shape(len(windows), lengths[0])
        row_count, row_length = self.shape
        self._has_padding = sum(lengths) < row_count * row_length

        # The buffer holds the rows of host windows and then the lengths, which float32 represents exactly.
        host_sample_count = 0 if windows[0].is_on_device else row_count * row_length
        self._buffer = torch.empty(
            host_sample_count + row_count, dtype=torch.float32, device="cpu", pin_memory=device.type == "cuda"
        )
        values = self._buffer.numpy()
        values[host_sample_count:] = lengths + [0] * (row_count - len(lengths))
        if host_sample_count:
            rows = values[:host_sample_count].reshape(self.shape)
            for row, window, length in zip(rows, windows, lengths, strict=False):
                row[:length] = window.samples

    def transfer_to_device(self) -> tuple[Tensor, Tensor | None]:
        """Return (rows, samples) waveforms and their (rows,) lengths, or None if there is no padding."""
        row_count, row_length = self.shape
        buffer = self._buffer.to(self._device, non_blocking=self._device.type == "cuda")
        lengths = buffer[-row_count:].long()
        if self.windows[0].is_on_device:
            samples = torch.cat([*(window.samples for window in self.windows), buffer.new_zeros(row_length)])
            waveforms = samples.unfold(0, row_length, 1)[lengths.cumsum(0) - lengths]
            # A constant window becomes exactly 0, so that its peak identifies it as silent.
            waveforms = waveforms - waveforms[:, :1]
        else:
            waveforms = buffer[:-row_count].view(self.shape)
        return waveforms, lengths if self._has_padding else None


def _round_up(count: int, significant_bits: int) -> int:
    """Return the smallest integer of at least `count` that has at most `significant_bits` leading bits."""
    step = 1 << max(0, count.bit_length() - significant_bits)
    return -(-count // step) * step
