"""The reader for WebDataset tar files, which extracts nothing to disk."""

import lzma
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from voicelex.audio.constants import AUDIO_SUFFIXES
from voicelex.audio.source import format_path
from voicelex.errors import DataError
from voicelex.manifests.limits import MAX_AUDIO_BYTES, MAX_DOCUMENT_LENGTH, MAX_TEXT_LENGTH, MIB, parse_json
from voicelex.manifests.schema import ROW_ERROR_KEY
from voicelex.manifests.tables import Row

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")

_MAX_BYTES_BY_KIND = {"audio": MAX_AUDIO_BYTES, "json": MAX_TEXT_LENGTH, "txt": MAX_TEXT_LENGTH}
_SIDECAR_KINDS = ("json", "txt")


class _Member(NamedTuple):
    name: str
    kind: str  # "audio", "json" or "txt"
    content: bytes | None  # None for a link, and for a kind that was not requested

    @property
    def key(self) -> str:
        """The path up to the first dot of the file name."""
        directory, separator, file_name = self.name.rpartition("/")
        return directory + separator + file_name.partition(".")[0]

    @property
    def fields(self) -> tuple[str, ...]:
        """The parts of the file name between its key and its suffix: ("clean",) for "0.clean.wav"."""
        return tuple(self.name.removeprefix(self.key).split(".")[1:-1])


def is_tar_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a tar file, compressed or not."""
    return path.name.lower().endswith(TAR_SUFFIXES)


def read_tar_rows(path: Path) -> Iterator[Row]:
    """Yield a row for each audio member, with the cells of its JSON and text sidecars.

    A sidecar may follow its audio, and several clips may share it. One cursor therefore reads ahead through
    the members of a key, while a second reads their audio one clip at a time.
    """
    audio_members = (member for member in _read_members(path, ["audio"]) if member.kind == "audio")
    seen_key_hashes: set[int] = set()
    for key, members in groupby(_read_members(path, _SIDECAR_KINDS), lambda member: member.key):
        if hash(key) in seen_key_hashes:
            raise DataError(f"{path}: the files of {key!r} are not adjacent. Pack them sorted by name.")
        seen_key_hashes.add(hash(key))
        for sidecars in _assign_sidecars(path, members):
            row: Row = {"key": key, "audio": None}
            for member in (next(audio_members), *sidecars):
                row |= _parse_member(member)
            yield row


def _assign_sidecars(path: Path, members: Iterable[_Member]) -> Iterator[list[_Member]]:
    """Yield the sidecars of each audio member of one key, from the least to the most specific.

    `0.json` belongs to `0.clean.wav` and `0.noisy.wav`, and `a.2.json` only to `a.2.wav`. A sidecar that
    matches no audio, as `0.meta.json`, is shared unless its name has a further number.
    """
    audio_fields = []
    sidecars_by_fields = defaultdict(list)
    sidecar_bytes = 0
    for member in members:
        if member.kind == "audio":
            audio_fields.append(member.fields)
            continue
        sidecars_by_fields[member.fields].append(member)
        sidecar_bytes += len(member.content or b"")
        if sidecar_bytes > MAX_DOCUMENT_LENGTH:
            raise DataError(
                f"{path}: the sidecars of {member.key!r} exceed the limit of "
                f"{MAX_DOCUMENT_LENGTH // MIB} MiB in total."
            )

    matched_fields = {prefix for fields in audio_fields for prefix in _list_prefixes(fields)}
    for fields in sidecars_by_fields.keys() - matched_fields:
        owner_fields = fields
        while owner_fields not in matched_fields and owner_fields and owner_fields[-1].isalpha():
            owner_fields = owner_fields[:-1]
        if owner_fields != fields:
            sidecars_by_fields[owner_fields] += sidecars_by_fields.pop(fields)
    for fields in audio_fields:
        yield [
            sidecar
            for prefix in _list_prefixes(fields)
            for sidecar in sorted(sidecars_by_fields[prefix], key=lambda member: member.name)
        ]


def _list_prefixes(fields: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [fields[:length] for length in range(len(fields) + 1)]


def _read_members(path: Path, content_kinds: Collection[str]) -> Iterator[_Member]:
    """Yield the visible audio, JSON and text members, with the content of those of `content_kinds`."""
    try:
        with tarfile.open(path) as archive:
            while header := archive.next():
                # tarfile otherwise keeps the header of every member in memory.
                archive.members.clear()  # type: ignore[attr-defined]
                member_path = PurePosixPath(header.name.lower())
                kind = "audio" if member_path.suffix in AUDIO_SUFFIXES else member_path.suffix[1:]
                max_bytes = _MAX_BYTES_BY_KIND.get(kind, MAX_AUDIO_BYTES)
                if header.size > max_bytes:
                    raise DataError(f"{path}: {header.name!r} exceeds the limit of {max_bytes // MIB} MiB.")
                if header.isdir() or member_path.name.startswith(".") or kind not in _MAX_BYTES_BY_KIND:
                    continue
                file = archive.extractfile(header) if header.isfile() and kind in content_kinds else None
                yield _Member(format_path(header.name), kind, file.read() if file else None)
            _validate_end_of_archive(archive)
    except (tarfile.TarError, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"cannot read {path} as a tar file: {error}.") from error


def _validate_end_of_archive(archive: tarfile.TarFile) -> None:
    """Raise unless only the end marker remains. tarfile stops silently at a damaged or missing header."""
    file = archive.fileobj
    file.seek(archive.offset)
    padding_bytes = 0
    for chunk in iter(partial(file.read, MIB), b""):
        padding_bytes += len(chunk)
        if chunk.count(0) < len(chunk) or padding_bytes > MAX_TEXT_LENGTH:
            raise tarfile.ReadError(f"it is damaged at byte {archive.offset}, or two archives were joined")
    if padding_bytes < tarfile.BLOCKSIZE:
        raise tarfile.ReadError(f"it is cut short at byte {archive.offset}")


def _parse_member(member: _Member) -> Row:
    """Return the cells that a member contributes to its row. Reserved JSON keys get the prefix `input_`."""
    if member.content is None:
        return {ROW_ERROR_KEY: f"{member.name} is a link. Pack the file itself"}
    if member.kind == "audio":
        return {"audio": {"bytes": member.content, "path": member.name}}
    if member.kind == "txt":
        try:
            return {"text": member.content.decode("utf-8-sig").strip()}
        except UnicodeDecodeError:
            return {ROW_ERROR_KEY: f"{member.name} is not UTF-8 text"}
    try:
        cells = parse_json(member.content)
        return {f"input_{key}" if key in ("audio", "key") else key: value for key, value in cells.items()}
    except ValueError, AttributeError:
        return {ROW_ERROR_KEY: f"{member.name} is not a JSON object"}
