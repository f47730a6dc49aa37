"""Concatenated files are read whole, as one timeline."""

import io
import struct
from functools import partial

import numpy as np
import pytest

from tests.audio.support import create_tone, encode_with_ffmpeg, encode_with_sndfile, measure_frequency
from voicelex.audio import links
from voicelex.audio.channels import find_distinct_channels
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.audio.windows import load_samples
from voicelex.errors import AudioError

FREQUENCIES = [400, 900, 1_500]
LINK_SECONDS = 1.5
SNDFILE_FORMATS = ["WAV", "RF64", "W64", "FLAC", "AIFF", "AU", "CAF", "NIST", "OGG", "MP3"]
ENCODERS = {
    **{name: partial(encode_with_sndfile, sample_rate=48_000, file_format=name) for name in SNDFILE_FORMATS},
    "Ogg Opus": partial(encode_with_ffmpeg, "ogg", "libopus"),
    "WebM": partial(encode_with_ffmpeg, "webm", "libopus"),
    "live WebM": partial(encode_with_ffmpeg, "webm", "libopus", live="1"),
    "M4A": partial(encode_with_ffmpeg, "ipod", "aac"),
    "fragmented MP4": partial(encode_with_ffmpeg, "mp4", "aac", movflags="frag_keyframe+empty_moov"),
    "ADTS": partial(encode_with_ffmpeg, "adts", "aac"),
    "TS": partial(encode_with_ffmpeg, "mpegts", "mp2"),
    "MPG": partial(encode_with_ffmpeg, "mpeg", "mp2"),
    "FLV": partial(encode_with_ffmpeg, "flv", "aac"),
    "WMA": partial(encode_with_ffmpeg, "asf", "wmav2"),
    "AVI": partial(encode_with_ffmpeg, "avi", "mp2"),
}


@pytest.fixture(scope="module", params=ENCODERS)
def concatenated_file(request):
    encode = ENCODERS[request.param]
    return b"".join(encode(create_tone(frequency, LINK_SECONDS)) for frequency in FREQUENCIES)


def encode_tone(frequency, file_format="WAV", sample_rate=SAMPLE_RATE, seconds=1):
    return encode_with_sndfile(create_tone(frequency, seconds, sample_rate), sample_rate, file_format)


def test_load_samples_reads_every_link(concatenated_file):
    samples = load_samples(concatenated_file)
    assert len(samples) / SAMPLE_RATE == pytest.approx(3 * LINK_SECONDS, abs=0.2)
    assert [measure_frequency(samples, (index + 0.5) * LINK_SECONDS) for index in range(3)] == FREQUENCIES


@pytest.mark.parametrize("start", [1.25, 2.75, 3.5])
def test_load_samples_reads_segment_of_concatenated_file(concatenated_file, start):
    segment = load_samples(Clip(concatenated_file, start=start, duration=0.5))
    expected = load_samples(concatenated_file)[round(start * SAMPLE_RATE) :][: SAMPLE_RATE // 2]
    assert segment[200:-200] == pytest.approx(expected[200:-200], abs=0.02)


@pytest.mark.parametrize(
    ("riff_size", "data_size"), [(0, 0), (36, 0), (2**32 - 1, 2**32 - 1), (2**31 - 1, 2**31 - 37)]
)
def test_load_samples_reads_wav_links_with_placeholder_sizes(riff_size, data_size):
    wav_files = [bytearray(encode_tone(frequency)) for frequency in FREQUENCIES]
    expected = np.concatenate([load_samples(wav_file) for wav_file in wav_files])
    for wav_file in wav_files:
        struct.pack_into("<I", wav_file, 4, riff_size)
        struct.pack_into("<I", wav_file, 40, data_size)
    np.testing.assert_array_equal(load_samples(b"".join(wav_files)), expected)


def test_load_samples_reads_flac_links_without_length():
    flac_file = bytearray(encode_tone(400, "FLAC"))
    flac_file[22:26] = bytes(4)
    assert len(load_samples(flac_file * 3)) == 3 * SAMPLE_RATE


@pytest.mark.parametrize("file_format", ["WAV", "FLAC", "OGG", "MP3"])
def test_load_samples_keeps_bandwidth_of_link_with_higher_rate(file_format):
    content = encode_tone(400, file_format, 8_000) + encode_tone(6_000, file_format, 44_100)
    samples = load_samples(content)
    assert len(samples) / SAMPLE_RATE == pytest.approx(2, abs=0.25)
    assert [measure_frequency(samples, start) for start in (0.5, 1.5)] == [400, 6_000]


def test_load_samples_reads_mono_link_for_any_channel():
    stereo = np.column_stack([create_tone(frequency, 1, SAMPLE_RATE) for frequency in (400, 900)])
    content = encode_with_sndfile(stereo, SAMPLE_RATE, "WAV") + encode_tone(1_500)
    samples = load_samples(Clip(content, channel=1))
    assert [measure_frequency(samples, start) for start in (0.5, 1.5)] == [900, 1_500]


def test_find_distinct_channels_accepts_links_with_different_channel_counts():
    parts = [encode_with_sndfile(np.zeros((SAMPLE_RATE, count)), SAMPLE_RATE, "WAV") for count in (2, 3)]
    assert find_distinct_channels(Clip(b"".join(parts))) == []


def test_load_samples_corrupt_link_raises():
    with pytest.raises(AudioError, match=r"part 2 of 2 .*cut short"):
        load_samples(encode_tone(400, "FLAC") + encode_tone(900, "FLAC")[:-500])


def test_load_samples_samples_after_declared_wav_size_raise():
    headerless_samples = encode_tone(900)[44:]
    with pytest.raises(AudioError, match="declares 32044 bytes, but 32000 more follow"):
        load_samples(encode_tone(400) + headerless_samples)


@pytest.mark.parametrize(
    "trailer",
    [
        bytes(40_000),
        b"ID3" + bytes(range(256)) * 200,
        b"LIST" + struct.pack("<I", 51_200) + bytes(range(256)) * 200,
    ],
    ids=["padding", "tag", "chunk"],
)
def test_load_samples_skips_metadata_after_declared_wav_size(trailer):
    assert len(load_samples(encode_tone(400) + trailer)) == SAMPLE_RATE


def test_load_samples_reads_wav_with_wrong_riff_size():
    content = bytearray(encode_tone(400))
    struct.pack_into("<I", content, 4, 36)
    assert len(load_samples(content)) == SAMPLE_RATE


def test_load_samples_ignores_wav_embedded_in_metadata_chunk():
    embedded_file = encode_tone(900)
    content = bytearray(encode_tone(400) + b"JUNK" + struct.pack("<I", len(embedded_file)) + embedded_file)
    struct.pack_into("<I", content, 4, len(content) - 8)
    assert len(load_samples(content)) == SAMPLE_RATE


def test_split_into_links_finds_header_across_block_boundary(monkeypatch):
    flac_file = encode_tone(400, "FLAC")
    monkeypatch.setattr(links, "_SEARCH_BLOCK_BYTES", len(flac_file) + 2)
    assert [link.size for link in links.split_into_links(io.BytesIO(flac_file * 2))] == [len(flac_file)] * 2


def test_load_samples_rereads_long_file_that_grew(tmp_path):
    path = tmp_path / "long.wav"
    for link_count in (1, 2):
        path.write_bytes(encode_tone(400, seconds=40) * link_count)
        assert len(load_samples(path)) == link_count * 40 * SAMPLE_RATE
