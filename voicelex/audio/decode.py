"""Decoding of files and arrays to float32 chunks at their original sample rate.

Error messages here and in the decoders are fragments without the clip's name, which the caller adds.
"""

import io
import os
import threading
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import IO, Any

import numpy as np

from voicelex.audio.chunks import (
    MAX_CHUNK_VALUES,
    AudioChunks,
    TimedChunk,
    compute_sample_range,
    select_time_range,
    validate_format,
)
from voicelex.audio.constants import MAX_CHANNELS
from voicelex.audio.links import FileSection, split_into_links
from voicelex.audio.mp3_decoder import try_decode_mp3
from voicelex.audio.sndfile_decoder import decode_with_sndfile, try_open_sndfile
from voicelex.audio.source import Clip, is_array
from voicelex.audio.validation import validate_channel, validate_time_range
from voicelex.errors import AudioError

# A fork waits for this lock. Otherwise the child could inherit the lock of a half-imported module.
_import_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_import_lock.acquire, after_in_parent=_import_lock.release, after_in_child=_import_lock.release
    )


def decode_audio(clip: Clip) -> AudioChunks:
    """Decode the time range that `clip` selects, in chunks of bounded size.

    Yields:
        A float32 array of shape (samples, channels), and its sample rate in Hz. It has all channels, or those
        in `clip.channel_subset`. In concatenated files, the rate and the channel count can change.

    Raises:
        AudioError: If the time range is invalid or the audio cannot be decoded.
    """
    validate_time_range(clip)
    chunks = _split_array(clip) if is_array(clip.audio) else _decode_file(clip)
    max_channel_count = 1
    for samples, sample_rate in chunks:
        max_channel_count = max(max_channel_count, samples.shape[1])
        if samples.shape[1] == 1 < max_channel_count:  # a mono part of a recording belongs to every channel
            samples = samples.repeat(max_channel_count, axis=1)
        if clip.channel_subset is not None:
            samples = _select_channels(samples, clip.channel_subset)
        yield samples, sample_rate


def _select_channels(samples: np.ndarray, channels: tuple[int, ...]) -> np.ndarray:
    if not isinstance(channels, tuple | list) or not channels:
        raise AudioError(f"channel_subset is {channels!r}; expected None or a tuple of channel indices")
    for channel in channels:
        validate_channel(channel, samples.shape[1])
    return samples[:, list(channels)]


def _decode_file(clip: Clip) -> AudioChunks:
    with ExitStack() as stack:
        try:
            file = _open_seekable_file(clip.audio, stack)
            links = split_into_links(file)
            if not links:
                raise AudioError("the file is empty")
            if len(links) > 1:
                chunks = _decode_links(links, replace(clip, start=0.0, duration=None))
            else:
                chunks = _decode_link(links[0], clip, file.fileno() if type(file) is io.FileIO else None)
            stack.enter_context(closing(chunks))  # the decoder is closed before its file
            yield from select_time_range(chunks, clip)
        except OSError as error:
            raise AudioError(f"cannot be read ({error})") from error


def _decode_links(links: list[FileSection], clip: Clip) -> Generator[TimedChunk]:
    """Decode concatenated files one after the other. Only decoding gives a link's exact duration."""
    end = 0.0
    for number, link in enumerate(links, 1):
        link_start = end
        try:
            for chunk in _decode_link(link, clip):
                end = link_start + chunk.end
                yield chunk._replace(start=link_start + chunk.start)
        except AudioError as error:
            raise AudioError(f"part {number} of {len(links)} concatenated files: {error}") from error


def _decode_link(link: FileSection, clip: Clip, descriptor: int | None = None) -> Generator[TimedChunk]:
    """Decode at least the clip's time range. `descriptor` is that of a file that consists of `link`."""
    sound_file = try_open_sndfile(link, clip, descriptor)
    if sound_file is not None:
        with sound_file:
            yield from decode_with_sndfile(sound_file, clip)
        return
    is_whole_file = clip.start == 0 and clip.duration is None
    if is_whole_file and (mp3_chunks := try_decode_mp3(link, descriptor)):
        yield from mp3_chunks
        return
    with _import_lock:  # PyAV is imported only when needed, to keep start-up fast
        from voicelex.audio.ffmpeg_decoder import decode_with_ffmpeg
    yield from decode_with_ffmpeg(link, clip)


def _open_seekable_file(audio: Any, stack: ExitStack) -> IO[bytes]:
    """Return a seekable binary file for a path, bytes or a file. `stack` closes a file opened here."""
    if isinstance(audio, str | os.PathLike):
        try:
            file = stack.enter_context(open(os.path.expanduser(audio), "rb", buffering=0))  # noqa: SIM115
        except FileNotFoundError:
            raise AudioError("no such file") from None
        except (OSError, ValueError) as error:
            raise AudioError(f"cannot be opened ({error})") from error
        return file if file.seekable() else io.BytesIO(file.read())
    if isinstance(audio, bytes | bytearray):
        return io.BytesIO(audio)
    if hasattr(audio, "read"):
        if isinstance(audio, io.TextIOBase) or getattr(audio, "closed", False):
            raise AudioError("the file object is closed or in text mode. Open it with mode 'rb'")
        if not (hasattr(audio, "seekable") and audio.seekable()):
            return io.BytesIO(audio.read())
        return audio
    raise AudioError("expected a path, bytes, a binary file, an array or a datasets row")


def _split_array(clip: Clip) -> AudioChunks:
    if clip.sample_rate is None:
        raise AudioError("an array has no sample rate of its own. Pass sample_rate=")
    samples = _to_sample_array(clip.audio)
    if samples.size == 0:
        return
    if samples.ndim == 1:
        samples = samples[:, None]
    if samples.shape[0] < samples.shape[1]:  # the longer axis is time
        samples = samples.T
    channel_count = samples.shape[1]
    sample_rate = validate_format(clip.sample_rate, channel_count)
    start, end = compute_sample_range(clip, sample_rate)
    samples = samples[start:end]
    chunk_length = MAX_CHUNK_VALUES // channel_count
    for offset in range(0, len(samples), chunk_length):
        # `astype` copies, so the caller may reuse its buffer.
        yield samples[offset : offset + chunk_length].astype(np.float32), sample_rate


def _to_sample_array(audio: Any) -> np.ndarray:
    """Convert an array, tensor or list to a real NumPy array of one or two dimensions."""
    if hasattr(audio, "detach"):
        audio = audio.detach().cpu().float() if audio.is_floating_point() else audio.cpu()
    try:
        if isinstance(audio, list) and len(audio) > 1 and np.ndim(audio[0]) and len(audio[0]) > MAX_CHANNELS:
            raise AudioError(
                f"this is a list of {len(audio)} clips. Give it to describe_batch or describe_speaker"
            )
        samples = np.atleast_1d(np.asarray(audio).squeeze())
    except (ValueError, TypeError, RuntimeError) as error:
        raise AudioError(f"not an array of samples ({error})") from error
    if samples.dtype.kind not in "fiu" or samples.ndim > 2:
        raise AudioError(
            f"expected real samples in one or two dimensions, got {samples.dtype} of shape {samples.shape}"
        )
    return samples
