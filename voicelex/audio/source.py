"""The accepted kinds of audio input, and their conversion to `Clip`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from voicelex.audio.constants import AUDIO_SUFFIXES
from voicelex.errors import AudioError

# A path, bytes, a binary file, a NumPy or torch array, (array, sample_rate), a `datasets` row or a `Clip`.
type Audio = Any

_TYPESCRIPT_SUFFIXES = (".ts", ".mts")  # also the suffixes of MPEG transport streams
_TEXT_PROBE_BYTES = 4_096


@dataclass(frozen=True)
class Clip:
    """An audio input and the options for reading it, such as a time range or a channel.

    Attributes:
        audio: Any audio input.
        start: The offset of the first sample to read, in seconds.
        duration: The length to read, in seconds. None reads to the end.
        channel: The zero-based channel to read. None mixes all channels.
        sample_rate: The sample rate of an array, in Hz. A file declares its own.
        label: The name to use in results and error messages, for audio without a file name.
        require_full_duration: Whether audio that ends well before `duration` is an error.
        channel_subset: The zero-based channels to keep before `channel` or mixing applies. None keeps all.
    """

    audio: Audio
    start: float = 0.0
    duration: float | None = None
    channel: int | None = None
    sample_rate: int | None = None
    label: str | None = None
    require_full_duration: bool = False
    channel_subset: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        """The label, or else the file name, or else the type of `audio`. It always encodes as UTF-8."""
        if self.label:
            return format_path(self.label if isinstance(self.label, bytes) else str(self.label))
        if isinstance(self.audio, str | os.PathLike):
            return format_path(self.audio)
        file_name = getattr(self.audio, "name", None)
        if isinstance(file_name, str):
            return format_path(file_name)
        return f"<{type(self.audio).__name__}>"


def format_path(path: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> str:
    """Convert a path to a name that can be printed and written as UTF-8.

    Bytes that are invalid in the file system's encoding become backslash escapes, so the result is for
    display only: it may not open the file. Formatting a name a second time does not change it.
    """
    return os.fsdecode(path).encode(errors="backslashreplace").decode()


def is_audio_file(path: str | os.PathLike[str]) -> bool:
    """Return whether a file has an audio or video suffix, and is not TypeScript source code."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in _TYPESCRIPT_SUFFIXES:
        return suffix in AUDIO_SUFFIXES
    try:
        with open(path, "rb") as file:
            return b"\0" in file.read(_TEXT_PROBE_BYTES)  # source code has no null bytes
    except OSError:
        return True  # decoding reports the error


def to_clip(audio: Audio, *, sample_rate: int | None = None, channel: int | None = None) -> Clip:
    """Convert any audio input to a `Clip` whose `audio` is a path, bytes, a file or an array.

    Args:
        audio: Any audio input. `datasets` rows and (array, sample_rate) pairs are unwrapped.
        sample_rate: The sample rate in Hz, used only if `audio` specifies none.
        channel: The zero-based channel, used only if `audio` specifies none.
    """
    clip = audio if isinstance(audio, Clip) else Clip(audio)
    unwrapped_audio, embedded_sample_rate = _unwrap_audio(clip.audio)
    if embedded_sample_rate is not None:
        sample_rate = embedded_sample_rate
    elif clip.sample_rate is not None:
        sample_rate = clip.sample_rate
    if clip.channel is not None:
        channel = clip.channel
    return replace(clip, audio=unwrapped_audio, sample_rate=sample_rate, channel=channel)


def validate_clip_collection(clips: Any) -> None:
    """Raise `AudioError` if `clips` is a single clip, whose characters or samples would be iterated over."""
    is_single_clip = isinstance(clips, str | bytes | os.PathLike | Mapping | Clip) or hasattr(clips, "read")
    is_waveform = getattr(clips, "ndim", 0) == 1 and re.search("float|int", str(clips.dtype))
    is_iterable = hasattr(clips, "__iter__") or hasattr(clips, "__getitem__")
    if is_single_clip or is_waveform or not is_iterable:
        raise AudioError(f"expected a list of clips, got one {type(clips).__name__}. Wrap it: [clip].")


def is_array(audio: Audio) -> bool:
    """Return whether `audio` is decoded samples: a NumPy array, a tensor or a list."""
    return hasattr(audio, "shape") or isinstance(audio, list)


def is_thread_safe(audio: Audio) -> bool:
    """Return whether any thread may read `audio` at any time.

    Open files and decoders are not thread-safe, because they keep a read position.
    """
    if isinstance(audio, Clip):
        return is_thread_safe(audio.audio)
    if isinstance(audio, tuple) and len(audio) == 2:
        return is_thread_safe(audio[0])
    if isinstance(audio, str | bytes | os.PathLike | np.ndarray):
        return True
    # A GPU tensor may have pending writes on a stream that only the caller's thread synchronizes with.
    return getattr(audio, "is_cpu", False)


def _unwrap_audio(audio: Audio) -> tuple[Audio, int | None]:
    """Return the audio inside a pair, decoder or `datasets` row, and the sample rate given with it."""
    if isinstance(audio, tuple) and len(audio) == 2 and hasattr(audio[0], "shape"):
        return audio[0], audio[1]
    if hasattr(audio, "get_all_samples"):  # torchcodec's AudioDecoder, from `datasets`
        try:
            decoded = audio.get_all_samples()
        except RuntimeError as error:
            raise AudioError(f"the row's audio cannot be decoded ({error})") from error
        return decoded.data, decoded.sample_rate
    if not isinstance(audio, Mapping):
        return audio, None
    for key in ("array", "bytes", "audio", "path"):
        if audio.get(key) is not None:
            unwrapped_audio, sample_rate = _unwrap_audio(audio[key])
            return unwrapped_audio, sample_rate or audio.get("sampling_rate")
    raise AudioError(f"a row needs 'array', 'bytes', 'path' or 'audio'; it has {list(audio)}")
