"""Group items into batches that are bounded in bytes, so that long clips do not exhaust memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from voicelex.manifests.entries import ManifestEntry

# About 17 minutes of 16-bit audio at 16 kHz.
MAX_BATCH_BYTES = 32 * 2**20
_NUMBER_BYTES = 32  # A Python float and the reference to it.


def batch_by_size[T](
    items: Iterable[T], get_size: Callable[[T], int], *, max_count: int, max_bytes: int = MAX_BATCH_BYTES
) -> Iterator[list[T]]:
    """Yield consecutive batches. Each ends with the item by which it reaches `max_count` or `max_bytes`."""
    batch = []
    byte_count = 0
    for item in items:
        batch.append(item)
        byte_count += get_size(item)
        if len(batch) == max_count or byte_count >= max_bytes:
            yield batch
            batch = []
            byte_count = 0
    if batch:
        yield batch


def batch_entries(entries: Iterable[ManifestEntry], max_count: int) -> Iterator[list[ManifestEntry]]:
    """Yield batches of up to `max_count` entries that hold about `MAX_BATCH_BYTES` at most."""
    return batch_by_size(entries, estimate_entry_size, max_count=max_count)


def estimate_entry_size(entry: ManifestEntry) -> int:
    """Return the approximate number of bytes in the entry's embedded audio and columns."""
    return estimate_size(entry.clip.audio) + estimate_size(entry.columns)


def estimate_size(value: Any) -> int:
    """Return the approximate number of bytes in a cell or a row. A list's first item stands for all."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, Mapping):
        return sum(map(estimate_size, value.values()))
    if isinstance(value, list | tuple) and value:
        return len(value) * estimate_size(value[0])
    return getattr(value, "nbytes", _NUMBER_BYTES)
