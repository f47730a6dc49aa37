"""Containers: their formats, tracks and timestamps, and their inability to open anything else."""

import io
import socket
import struct
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
import soxr

from tests.audio.support import CONTAINER_SAMPLE_RATE, create_tone, encode_with_ffmpeg, measure_frequency
from voicelex.audio import ffmpeg_decoder
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip, is_audio_file
from voicelex.audio.windows import load_samples, read_windows
from voicelex.errors import AudioError

GAP_SECONDS = 10
PLAYLISTS = {
    "hls": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
    "concat": "ffconcat version 1.0\nfile '{}'\n",
}


@pytest.fixture(scope="module")
def two_tones():
    """Two seconds of 400 Hz and three seconds of 900 Hz."""
    return np.concatenate([create_tone(400, 2), create_tone(900, 3)])


@pytest.fixture(
    scope="module",
    params=[("webm", "libopus"), ("matroska", "flac"), ("mp4", "aac"), ("mpegts", "mp2"), ("flv", "aac")],
    ids=lambda param: param[0],
)
def file_with_gap(request, two_tones):
    return encode_with_ffmpeg(*request.param, two_tones, retime=create_gap(2, GAP_SECONDS))


def create_gap(start, duration):
    return lambda seconds: seconds if seconds < start else seconds + duration


def create_ogg_page(packets, flags, sample_count, page_index):
    """Return an Ogg page of packets that are shorter than 255 bytes."""
    header = struct.pack("<4sBBqIIIB", b"OggS", 0, flags, sample_count, 1, page_index, 0, len(packets))
    page = header + bytes(map(len, packets)) + b"".join(packets)
    checksum = 0
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = (checksum << 1) ^ (0x104C11DB7 if checksum >> 31 else 0)
    return page[:22] + struct.pack("<I", checksum) + page[26:]


def test_load_samples_reads_speex(tmp_path):
    # PyAV has no Speex encoder, so the file is assembled here: 50 narrowband frames of 20 ms in mode 3.
    header = struct.pack("<8s20s13i", b"Speex   ", b"1.2", 1, 80, 8_000, 0, 4, 1, -1, 160, 0, 1, 0, 0, 0)
    frames = [b"\x18" + np.random.default_rng(seed).bytes(19) for seed in range(50)]
    path = tmp_path / "clip.spx"
    path.write_bytes(
        create_ogg_page([header], 2, 0, 0)
        + create_ogg_page([bytes(8)], 0, 0, 1)
        + create_ogg_page(frames, 4, 8_000, 2)
    )
    assert is_audio_file(path)
    assert len(load_samples(path)) == SAMPLE_RATE


@pytest.mark.parametrize(
    ("suffix", "file_format", "codec"),
    [
        (".m4v", "ipod", "aac"),
        (".3g2", "3g2", "aac"),
        (".mpg", "mpeg", "mp2"),
        (".vob", "vob", "ac3"),
        (".ts", "mpegts", "aac"),
        (".MTS", "mpegts", "ac3"),
        (".ac3", "ac3", "ac3"),
        (".eac3", "eac3", "eac3"),
        (".mp2", "mp2", "mp2"),
        (".wmv", "asf", "wmav2"),
        (".flv", "flv", "aac"),
        (".ogv", "ogg", "flac"),
        (".rm", "rm", "ac3"),
        (".tta", "tta", "tta"),
        (".voc", "voc", "pcm_u8"),
        (".wv", "wv", "wavpack"),
    ],
)
def test_load_samples_reads_file_with_listed_suffix(tmp_path, suffix, file_format, codec):
    path = tmp_path / f"clip{suffix}"
    path.write_bytes(encode_with_ffmpeg(file_format, codec, create_tone(400, 1)))
    assert is_audio_file(path)
    assert measure_frequency(load_samples(path), 0.5) == 400


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24", "DOUBLE"])
def test_load_samples_scales_every_sample_format(subtype):
    stereo = np.column_stack([create_tone(frequency, 1, SAMPLE_RATE) for frequency in (400, 900)])
    file = io.BytesIO()
    soundfile.write(file, stereo, SAMPLE_RATE, subtype, format="CAF")
    assert load_samples(Clip(file, channel=1)) == pytest.approx(stereo[:, 1], abs=0.01)


@pytest.mark.parametrize("sample_count", [8_576, 12_288])
def test_load_samples_reads_all_of_alac_caf_from_libsndfile(sample_count):
    # FFmpeg trims the last packet of such a file twice, or rejects it.
    samples = create_tone(400, 1, SAMPLE_RATE)[:sample_count]
    file = io.BytesIO()
    soundfile.write(file, samples, SAMPLE_RATE, "ALAC_16", format="CAF")
    assert load_samples(file) == pytest.approx(samples, abs=1e-4)


@pytest.mark.parametrize("name", ["index.ts", "index.mts", "notes.txt"])
def test_is_audio_file_rejects_source_code(tmp_path, name):
    path = tmp_path / name
    path.write_text("Greeter.greet('hello');\n" * 50)
    assert not is_audio_file(path)


@pytest.mark.parametrize(("default_track", "frequency"), [(None, 400), (0, 400), (1, 900)])
def test_load_samples_reads_default_track(default_track, frequency):
    tracks = [create_tone(400, 1), create_tone(900, 1)]
    content = encode_with_ffmpeg("matroska", "flac", *tracks, default_track=default_track)
    assert measure_frequency(load_samples(content)) == frequency


def test_load_samples_fills_gap_with_silence(file_with_gap):
    samples = load_samples(file_with_gap)
    assert len(samples) / SAMPLE_RATE == pytest.approx(5 + GAP_SECONDS, abs=0.1)
    assert [measure_frequency(samples, start) for start in (1.7, 2.2, 11.7, 12.2)] == [400, 0, 0, 900]


@pytest.mark.parametrize("start", [1.5, 6, 11.5, 12.5, 13.5])
def test_load_samples_segment_has_timeline_of_whole_file(file_with_gap, start):
    samples = load_samples(file_with_gap)
    segment = load_samples(Clip(file_with_gap, start=start, duration=1))
    assert len(segment) == SAMPLE_RATE
    for offset in (0.1, 0.7):
        assert measure_frequency(segment, offset) == measure_frequency(samples, start + offset)


def test_describe_conversation_and_over_time_agree_across_gap(predictor, man_samples, woman_samples):
    speech = np.concatenate([man_samples[: 5 * SAMPLE_RATE], woman_samples[: 5 * SAMPLE_RATE]])
    speech = soxr.resample(speech, SAMPLE_RATE, CONTAINER_SAMPLE_RATE)
    content = encode_with_ffmpeg("webm", "libopus", speech, retime=create_gap(5, GAP_SECONDS))
    _, woman = predictor.describe_conversation(content, speakers=2)
    assert woman.turns[0][0] == pytest.approx(15, abs=1)
    assert [window.start for window in predictor.describe_over_time(content)] == [0, 15]


def test_load_samples_ignores_timestamp_jitter(two_tones):
    content = encode_with_ffmpeg(
        "matroska", "mp2", two_tones, retime=lambda seconds: seconds + 0.04 * np.sin(8 * seconds)
    )
    expected = load_samples(encode_with_ffmpeg("matroska", "mp2", two_tones))
    np.testing.assert_array_equal(load_samples(content)[: SAMPLE_RATE * 4], expected[: SAMPLE_RATE * 4])


@pytest.mark.parametrize(("clock_rate", "expected_seconds"), [(0.995, 59.7), (1.005, 60.3), (0.5, 60)])
def test_load_samples_follows_only_plausible_clock_drift(clock_rate, expected_seconds):
    content = encode_with_ffmpeg(
        "matroska", "mp2", create_tone(400, 60), retime=lambda seconds: seconds * clock_rate
    )
    assert len(load_samples(content)) / SAMPLE_RATE == pytest.approx(expected_seconds, abs=0.11)


def test_load_samples_joins_splice_in_transport_stream(two_tones):
    content = encode_with_ffmpeg("mpegts", "mp2", two_tones, retime=create_gap(2, 5_000))
    assert len(load_samples(content)) / SAMPLE_RATE == pytest.approx(5, abs=0.1)


def test_load_samples_absurd_gap_raises(two_tones):
    content = encode_with_ffmpeg("matroska", "flac", two_tones, retime=create_gap(2, 10**8))
    with pytest.raises(AudioError, match=r"gaps of 100000000 s.*limit is 3 hours"):
        load_samples(content)
    assert measure_frequency(load_samples(Clip(content, start=10**8 + 2.5))) == 900


def test_read_windows_memory_does_not_grow_with_gap(two_tones):
    content = encode_with_ffmpeg("matroska", "flac", two_tones, retime=create_gap(2, 600))
    tracemalloc.start()
    sample_count = sum(map(len, read_windows(Clip(content))))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sample_count / SAMPLE_RATE == pytest.approx(605, abs=0.1)
    assert peak_bytes < 20e6


@pytest.mark.parametrize("playlist_format", PLAYLISTS)
def test_load_samples_playlist_opens_no_file(tmp_path, monkeypatch, playlist_format):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "part.ts").write_bytes(encode_with_ffmpeg("mpegts", "mp2", create_tone(400, 1)))
    path = tmp_path / "list.m3u8"
    path.write_text(PLAYLISTS[playlist_format].format("part.ts"))
    with av.open(str(path)) as container:  # unrestricted, FFmpeg does follow this playlist
        assert container.streams.audio
    with pytest.raises(AudioError, match="not audio"):
        load_samples(path)


@pytest.mark.parametrize("playlist_format", PLAYLISTS)
def test_load_samples_playlist_opens_no_connection(playlist_format):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/part.ts"
        with pytest.raises(AudioError, match="not audio"):
            load_samples(PLAYLISTS[playlist_format].format(url).encode())
        with pytest.raises(BlockingIOError):
            server.accept()


def test_protocol_whitelist_blocks_nested_open_in_any_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "part.ts").write_bytes(encode_with_ffmpeg("mpegts", "mp2", create_tone(400, 1)))
    script = PLAYLISTS["concat"].format("part.ts").encode()
    av.open(io.BytesIO(script), container_options={"protocol_whitelist": "file"}).close()
    options = {**ffmpeg_decoder._CONTAINER_OPTIONS, "format_whitelist": "concat,mpegts"}
    with pytest.raises(av.FFmpegError):
        av.open(io.BytesIO(script), container_options=options)
