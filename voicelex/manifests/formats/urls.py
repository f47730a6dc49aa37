"""Reading of the audio that a `datasets` object refers to by URL, through fsspec."""

import os
from functools import lru_cache
from typing import Any

from voicelex.errors import DataError
from voicelex.manifests.limits import MAX_AUDIO_BYTES, MIB

# fsspec has many other protocols, some of which start processes, unpickle files or follow references.
_ARCHIVE_PROTOCOLS = frozenset({"zip", "tar", "gzip"})
_DEFAULT_PROTOCOLS = _ARCHIVE_PROTOCOLS | {"file", "memory", "hf"}
_REMOTE_PROTOCOLS = frozenset({"http", "https", "s3", "gs", "gcs", "az", "abfs"})


class UrlReader:
    """Reads URLs such as "zip://a.wav::hf://datasets/x/y/b.zip", and keeps the last archive open."""

    def __init__(self, *, allow_remote: bool) -> None:
        self._allow_remote = allow_remote
        self._get_archive = lru_cache(1)(_open_archive)

    def read_url(self, url: str) -> bytes:
        """Return the content at `url`. Raise `DataError` if its protocol is not allowed or reading fails."""
        import fsspec

        links = url.split("::")
        # fsspec takes a bare word in a chain for a protocol. The last link may be a local path.
        if "://" not in links[-1]:
            links[-1] = f"file://{os.path.abspath(links[-1])}"
        for link in links:
            self._validate_protocol(link.partition("://")[0], url)
        try:
            protocol, _, path = links[0].partition("://")
            if protocol in _ARCHIVE_PROTOCOLS and len(links) > 1:
                filesystem = self._get_archive(protocol, "::".join(links[1:]))
            else:
                filesystem, path = fsspec.url_to_fs("::".join(links))
            with filesystem.open(path) as file:
                content: bytes = file.read(MAX_AUDIO_BYTES + 1)
        except Exception as error:  # each file system raises its own client's exceptions
            raise DataError(f"cannot read {url}: {type(error).__name__}: {error}") from error
        if len(content) > MAX_AUDIO_BYTES:
            raise DataError(f"{url} exceeds the limit of {MAX_AUDIO_BYTES // MIB} MiB.")
        return content

    def _validate_protocol(self, protocol: str, url: str) -> None:
        if protocol in _REMOTE_PROTOCOLS and not self._allow_remote:
            raise DataError(f"{url} is on another host. To download it, pass allow_remote=True.")
        if protocol not in _DEFAULT_PROTOCOLS | _REMOTE_PROTOCOLS:
            raise DataError(f"{url} has the protocol {protocol!r}, which is never opened.")


def _open_archive(protocol: str, archive_url: str) -> Any:
    import fsspec

    filesystem, _ = fsspec.url_to_fs(f"{protocol}://::{archive_url}")
    return filesystem
