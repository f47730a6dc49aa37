"""Decoding with libsndfile, which is the fastest decoder for uncompressed audio and FLAC."""

import os
import re
import threading
from collections.abc import Iterator

import numpy as np
import soundfile

from voicelex.audio.chunks import (
    MAX_CHUNK_VALUES,
    UNBOUNDED_SAMPLE_COUNT,
    TimedChunk,
    compute_sample_range,
    validate_format,
)
from voicelex.audio.links import FileSection
from voicelex.audio.source import Clip
from voicelex.errors import AudioError

_MAGIC_NUMBERS = (b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"FORM", b"NIST", b".snd", b"dns.", b"caff")
# More data than this after a WAV file's declared end is audio, unless it is a tag, a chunk or padding.
_MAX_UNDECLARED_BYTES = 2**14
_METADATA_PREFIX = re.compile(rb"ID3|TAG|APETAGEX|[A-Za-z0-9 _]{4}...\x00", re.DOTALL)


def create_sound_file(link: FileSection, descriptor: int | None) -> soundfile.SoundFile:
    """Open a link with libsndfile.

    Args:
        link: The encoded audio.
        descriptor: The descriptor of a file that consists of `link`, if there is one. With it, libsndfile
            does not call into Python for each read. libsndfile closes the duplicate that it receives.
    """
    if descriptor is None:
        link.seek(0)
        return soundfile.SoundFile(link)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return soundfile.SoundFile(os.dup(descriptor))


def try_open_sndfile(link: FileSection, clip: Clip, descriptor: int | None) -> soundfile.SoundFile | None:
    """Open uncompressed audio or FLAC for the clip's time range, or return None if it needs another decoder.

    One such case is a file that was written to a pipe, whose header has no length.
    """
    magic_number = link.read_at(0, 4)
    if magic_number not in _MAGIC_NUMBERS:
        return None
    if magic_number == b"RIFF":
        _validate_wav_size(link)
    try:
        sound_file = create_sound_file(link, descriptor)
    except soundfile.LibsndfileError:
        return None
    has_length = 0 < sound_file.frames < UNBOUNDED_SAMPLE_COUNT
    if has_length and (sound_file.seekable() or not clip.start):
        return sound_file
    sound_file.close()
    return None


def decode_with_sndfile(sound_file: soundfile.SoundFile, clip: Clip) -> Iterator[TimedChunk]:
    """Decode the time range that `clip` selects."""
    sample_rate = validate_format(sound_file.samplerate, sound_file.channels)
    position, end = compute_sample_range(clip, sample_rate)
    end = min(end, sound_file.frames)
    chunk_length = MAX_CHUNK_VALUES // sound_file.channels
    try:
        if 0 < position < end:
            sound_file.seek(position)
        while position < end:
            samples = _read_samples(sound_file, min(end - position, chunk_length))
            if not len(samples):
                return
            yield TimedChunk(samples, sample_rate, position / sample_rate)
            position += len(samples)
    except soundfile.LibsndfileError as error:
        raise AudioError(f"the file is corrupt or cut short ({error.error_string})") from error


def _validate_wav_size(link: FileSection) -> None:
    """Raise AudioError if audio follows the end that a WAV header declares, since a decoder would skip it.

    A streaming server causes this when it writes the size of its first chunk into the header.
    """
    declared_size = int.from_bytes(link.read_at(4, 4), "little") + 8
    if link.size - declared_size <= _MAX_UNDECLARED_BYTES:
        return
    # Some writers get only the RIFF size wrong. Decoders follow the data chunk's size, and 0 means unknown.
    prefix, _, data_chunk = link.read_at(0, _MAX_UNDECLARED_BYTES).partition(b"data")
    data_size = int.from_bytes(data_chunk[:4], "little")
    end = max(declared_size, len(prefix) + 8 + data_size)
    undeclared_size = link.size - end
    if not data_size or undeclared_size <= _MAX_UNDECLARED_BYTES:
        return
    is_padding = len(set(link.read_at(end + undeclared_size // 2, _MAX_UNDECLARED_BYTES // 2))) == 1
    if not is_padding and not _METADATA_PREFIX.match(link.read_at(end, 8)):
        raise AudioError(
            f"its WAV header declares {end} bytes, but {undeclared_size} more follow. Correct the sizes in "
            "the header, or set them to 0 to read everything"
        )


def _read_samples(sound_file: soundfile.SoundFile, sample_count: int) -> np.ndarray:
    if sound_file.subtype == "PCM_16":  # NumPy converts 16-bit samples to floats faster than libsndfile does
        return sound_file.read(sample_count, "int16", always_2d=True) * np.float32(2**-15)
    return sound_file.read(sample_count, "float32", always_2d=True)


def _reset_open_lock() -> None:
    """Replace the lock that soundfile holds while it opens any file.

    If another thread holds it during a fork, no thread of the child would ever release it.
    """
    soundfile.SoundFile._sf_error_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_open_lock)
