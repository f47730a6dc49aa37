"""Splitting of a file into links: complete files, each with its own header, that were concatenated.

Streaming TTS servers send such files, and "link" is the Ogg specification's term. A decoder would stop after
the first link, or read the later headers as samples. MP3, ADTS, AC-3 and MPEG streams have no file header, so
FFmpeg reads their concatenations whole and they are not split here.
"""

import io
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import IO, Literal, NamedTuple

_HEADER_BYTES = 128  # contains any signature, and the fields that declare a link's size
_SEARCH_BLOCK_BYTES = 2**18
_MIN_CACHED_FILE_BYTES = 2**20
_BOX_HEADER_BYTES = 8


class FileSection:
    """A read-only view of a byte range of a file. It has no name, so a decoder cannot rely on a suffix."""

    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self.size = end - start
        self._file = file
        self._start = start
        self._position = 0

    def read(self, size: int) -> bytes:
        """Read at most `size` bytes."""
        if self._position >= self.size:
            return b""
        self._file.seek(self._start + self._position)
        content = self._file.read(min(size, self.size - self._position))
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Set the position, and return it."""
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def tell(self) -> int:
        """Return the position, relative to the start of the section."""
        return self._position

    def read_at(self, offset: int, size: int) -> bytes:
        """Read at most `size` bytes from `offset`."""
        self.seek(offset)
        return self.read(size)


class _Format(NamedTuple):
    """The header of a file format.

    Attributes:
        signature: Matches the header. It is long enough not to occur in audio data by chance.
        read_size: Returns the size in bytes that the link at the start of a section declares. It is only a
            hint, because an encoder that writes to a pipe leaves a placeholder there.
    """

    signature: re.Pattern[bytes]
    read_size: Callable[[FileSection], int] | None = None


@dataclass(frozen=True)
class _FileVersion:
    """An open file on disk that compares equal to any other opening of the same, unmodified file."""

    file: IO[bytes] = field(compare=False)
    size: int
    identity: tuple[int, ...]


def split_into_links(file: IO[bytes]) -> list[FileSection]:
    """Return the links of a seekable file, in order. An ordinary file has one, and an empty file has none."""
    file.seek(0, os.SEEK_END)
    file_size = file.tell()
    if file_size >= _MIN_CACHED_FILE_BYTES and type(file) is io.FileIO:
        status = os.fstat(file.fileno())
        identity = (status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
        ranges = _get_cached_link_ranges(_FileVersion(file, file_size, identity))
    else:
        ranges = _find_link_ranges(file, file_size)
    return [FileSection(file, start, end) for start, end in ranges]


@lru_cache(maxsize=256)
def _get_cached_link_ranges(version: _FileVersion) -> list[tuple[int, int]]:
    """Search a long recording once, although a manifest may list thousands of its segments."""
    return _find_link_ranges(version.file, version.size)


def _find_link_ranges(file: IO[bytes], file_size: int) -> list[tuple[int, int]]:
    ranges = []
    start = 0
    while start < file_size:
        end = start + _find_link_size(FileSection(file, start, file_size))
        ranges.append((start, end))
        start = end
    return ranges


def _find_link_size(section: FileSection) -> int:
    """Return the size of the link at the start of `section`, including any trailing tags or padding."""
    link_format = _detect_format(section, 0)
    if link_format is None:
        return section.size
    if link_format.read_size is not None:
        size = link_format.read_size(section)
        if size == section.size or (size > 0 and _detect_format(section, size) is not None):
            return size
    return _find_pattern(section, link_format.signature, 1)


def _detect_format(section: FileSection, offset: int) -> _Format | None:
    header = section.read_at(offset, _HEADER_BYTES)
    return next((link_format for link_format in _FORMATS if link_format.signature.match(header)), None)


def _find_pattern(section: FileSection, pattern: re.Pattern[bytes], start: int) -> int:
    """Return the offset of the first match from `start` on, or the section's size if there is none."""
    for offset in range(start, section.size, _SEARCH_BLOCK_BYTES):
        match = pattern.search(section.read_at(offset, _SEARCH_BLOCK_BYTES + _HEADER_BYTES))
        if match:
            return offset + match.start()
    return section.size


def _read_size_field(
    section: FileSection, *, offset: int, width: int, byte_order: Literal["little", "big"], excluded: int
) -> int:
    """Return the integer of `width` bytes at `offset`, plus the `excluded` bytes that it does not count."""
    return int.from_bytes(section.read_at(offset, width), byte_order) + excluded


def _read_mp4_size(section: FileSection) -> int:
    """Return the offset of the second top-level `ftyp` box, or of the end of the last valid box."""
    offset = 0
    while offset < section.size:
        header = section.read_at(offset, 2 * _BOX_HEADER_BYTES)
        box_size = int.from_bytes(header[:4])
        if box_size == 1:  # a 64-bit size follows
            box_size = int.from_bytes(header[_BOX_HEADER_BYTES:])
        if box_size < _BOX_HEADER_BYTES or (offset > 0 and header[4:8] == b"ftyp"):
            break
        offset += box_size
    return offset


def _read_matroska_size(section: FileSection) -> int:
    """Return the end offset of the Segment element, which follows the EBML header."""
    header = section.read_at(0, _HEADER_BYTES)
    _, _, size_field = header.partition(b"\x18\x53\x80\x67")
    if not size_field:
        return 0
    width = 9 - size_field[0].bit_length()  # in bytes: the leading zero bits and one marker bit encode it
    segment_size = int.from_bytes(size_field[:width]) % 2 ** (7 * width)
    return len(header) - len(size_field) + width + segment_size


def _read_ogg_size(section: FileSection) -> int:
    """Return the offset of the next link. A link starts with one first page for each of its streams."""
    body_offset = _find_pattern(section, _OGG_LATER_PAGE, 0)
    return _find_pattern(section, _OGG_FIRST_PAGE, body_offset)


def _compile_signature(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern, re.DOTALL)


_OGG_FIRST_PAGE = _compile_signature(rb"OggS\x00\x02\x00{8}")
_OGG_LATER_PAGE = _compile_signature(rb"OggS\x00[\x00\x01\x04\x05]")
_read_riff_size = partial(_read_size_field, offset=4, width=4, byte_order="little", excluded=8)
_read_iff_size = partial(_read_size_field, offset=4, width=4, byte_order="big", excluded=8)
_read_rf64_size = partial(_read_size_field, offset=20, width=8, byte_order="little", excluded=8)
_read_wave64_size = partial(_read_size_field, offset=16, width=8, byte_order="little", excluded=0)
_FORMATS = (
    _Format(_compile_signature(rb"RIFF....(?:WAVE|AVI )"), _read_riff_size),
    _Format(_compile_signature(rb"fLaC[\x00\x80]\x00\x00\x22")),
    _Format(_OGG_FIRST_PAGE, _read_ogg_size),
    _Format(_compile_signature(rb"\x00\x00\x00.ftyp"), _read_mp4_size),
    _Format(_compile_signature(rb"\x1a\x45\xdf\xa3.{1,64}?(?:webm|matroska)"), _read_matroska_size),
    _Format(_compile_signature(rb"RIFX....WAVE"), _read_iff_size),
    _Format(_compile_signature(rb"RF64....WAVE"), _read_rf64_size),
    _Format(_compile_signature(rb"riff\x2e\x91\xcf\x11"), _read_wave64_size),
    _Format(_compile_signature(rb"FORM....AIF[FC]"), _read_iff_size),
    _Format(_compile_signature(rb"\.snd\x00\x00.{6}\x00\x00\x00")),  # Sun AU
    _Format(_compile_signature(rb"caff\x00\x01\x00\x00desc")),
    _Format(_compile_signature(rb"NIST_1A\n")),
    _Format(_compile_signature(rb"#!AMR(?:-WB)?\n")),
    _Format(_compile_signature(rb"FLV\x01.\x00\x00\x00\x09")),
    _Format(_compile_signature(rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11")),  # ASF: WMA and WMV
)
