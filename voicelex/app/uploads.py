"""Uploaded files: their names, and copies that any browser can play."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import soundfile

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.audio.windows import read_windows
from voicelex.errors import AudioError


class Upload(NamedTuple):
    """An uploaded file.

    Attributes:
        path: Its path on the server. Gradio names the directory by a hash of the content.
        playback_url: The relative URL of its playable copy, or None if it cannot be decoded.
        duration: In seconds, or 0 if it cannot be decoded.
    """

    path: str
    playback_url: str | None = None
    duration: float = 0.0

    @property
    def clip(self) -> Clip:
        """The audio, labeled with its file name so that messages omit the server's upload directory."""
        return Clip(self.path, label=Path(self.path).name)


def create_upload(path: str, publish_file: Callable[[Path], str | None]) -> Upload:
    """Transcode the file to FLAC, because voicelex reads formats that browsers do not, such as SPHERE.

    Args:
        path: The uploaded file.
        publish_file: Copies a file to the directory that Gradio serves and cleans, and returns its new path.
    """
    upload = Upload(str(path))
    with tempfile.TemporaryDirectory(prefix="voicelex-") as directory:
        flac_path = Path(directory, "playback.flac")
        try:
            with soundfile.SoundFile(flac_path, "w", SAMPLE_RATE, channels=1) as flac_file:
                for window in read_windows(upload.clip):
                    flac_file.write(window.clip(-1, 1))
                duration = flac_file.frames / SAMPLE_RATE
        except AudioError:
            return upload  # The view reports the error when it reads the file.
        playback_url = f"gradio_api/file={quote(str(publish_file(flac_path)))}"
    return upload._replace(playback_url=playback_url, duration=duration)
