"""The single-call MP3 decoder agrees with FFmpeg, and leaves every irregular file to it."""

import io

import numpy as np
import pytest

from tests.audio.support import create_tone, encode_with_ffmpeg, encode_with_sndfile
from voicelex.audio.ffmpeg_decoder import decode_with_ffmpeg
from voicelex.audio.links import FileSection
from voicelex.audio.mp3_decoder import try_decode_mp3
from voicelex.audio.source import Clip

ENCODERS = {
    "mono": lambda samples: encode_with_sndfile(samples, 16_000, "MP3"),
    "stereo": lambda samples: encode_with_sndfile(np.column_stack([samples, -samples]), 44_100, "MP3"),
    "ID3v2 tag": lambda samples: encode_with_ffmpeg("mp3", "mp3", samples),
    "ID3v1 tag": lambda samples: encode_with_sndfile(samples, 48_000, "MP3") + b"TAG".ljust(128, b"\0"),
}
IRREGULARITIES = {
    "concatenated": lambda content: content * 2,
    "truncated": lambda content: content[:-1_000],
    "damaged": lambda content: content[:2_000] + bytes(2_000) + content[4_000:],
    "no Xing header": lambda content: content.replace(b"Xing", bytes(4)),
}


def create_link(content):
    return FileSection(io.BytesIO(content), 0, len(content))


@pytest.mark.parametrize("variant", ENCODERS)
def test_try_decode_mp3_matches_ffmpeg(variant):
    link = create_link(ENCODERS[variant](create_tone(400, 2)))
    actual = np.concatenate([chunk.samples for chunk in try_decode_mp3(link, None)])
    expected = np.concatenate([chunk.samples for chunk in decode_with_ffmpeg(link, Clip(link))])
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("irregularity", IRREGULARITIES)
def test_try_decode_mp3_rejects_irregular_file(irregularity):
    content = IRREGULARITIES[irregularity](ENCODERS["stereo"](create_tone(400, 2)))
    assert try_decode_mp3(create_link(content), None) is None
