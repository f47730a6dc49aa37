"""Checksums that tell a rerun whether the input of a row has changed."""

import hashlib
import json
import os
import stat
import zlib

import numpy as np

from voicelex.audio.source import Clip, to_clip
from voicelex.corpus.annotation.rows import build_identity_fields
from voicelex.errors import AudioError
from voicelex.manifests.entries import ManifestEntry

_SAMPLE_BYTE_COUNT = 16_384


def compute_checksum(entry: ManifestEntry) -> str:
    """Return 16 hex digits that change when the entry's audio, identity fields or columns change."""
    inputs = [build_identity_fields(entry), entry.columns, _compute_audio_signature(entry.clip)]
    return hashlib.blake2b(json.dumps(inputs, default=str).encode(), digest_size=8).hexdigest()


def add_checksums(first: str, second: str) -> str:
    """Add two hexadecimal checksums modulo 2^64, so that the total does not depend on clip order."""
    return f"{(int(first, 16) + int(second, 16)) % 2**64:016x}"


def _compute_audio_signature(clip: Clip) -> tuple[int, int, int] | int | None:
    """Return the signature of a file, the CRC-32 of in-memory audio, or None for unreadable audio."""
    try:
        audio = to_clip(clip).audio
        if isinstance(audio, str):
            return _compute_file_signature(audio)
        if isinstance(audio, bytes):
            return zlib.crc32(audio)
        return zlib.crc32(np.asarray(audio).tobytes())
    except OSError, ValueError, AudioError:
        return None


def _compute_file_signature(path: str) -> tuple[int, int, int]:
    """Return a file's size, its modification time, and the CRC-32 of its start, middle and end.

    The CRC detects a replacement that preserved the time, as `cp -p` does. The status change time would too,
    but `chmod` also changes it.
    """
    status = os.stat(path)
    crc = 0
    if stat.S_ISREG(status.st_mode):
        last_offset = max(0, status.st_size - _SAMPLE_BYTE_COUNT)
        with open(path, "rb", buffering=0) as file:
            for offset in (0, last_offset // 2, last_offset):
                file.seek(offset)
                crc = zlib.crc32(file.read(_SAMPLE_BYTE_COUNT), crc)
    return status.st_size, status.st_mtime_ns, crc
