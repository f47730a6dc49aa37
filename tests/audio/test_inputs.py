"""A voice has the same scores in every supported file format and in-memory form."""

import io
import os
import shutil
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.audio.support import encode_with_sndfile
from tests.support import MAN_PATH, max_score_difference
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip, format_path
from voicelex.audio.windows import load_samples, read_windows

CONTAINER_CODECS = {".m4a": "aac", ".webm": "libopus", ".mp4": "aac", ".mp3": "mp3"}


@pytest.fixture(scope="module")
def expected(predictor):
    return predictor.describe(MAN_PATH)


@pytest.fixture(scope="module")
def container_paths(man_samples, tmp_path_factory):
    """The male clip in each container, by suffix. The MP4 also has a video stream."""
    directory = tmp_path_factory.mktemp("containers")
    paths = {suffix: directory / f"clip{suffix}" for suffix in CONTAINER_CODECS}
    for suffix, codec in CONTAINER_CODECS.items():
        write_container(paths[suffix], man_samples, codec, with_video=suffix == ".mp4")
    return paths


def write_container(path, samples, codec, *, with_video):
    with av.open(str(path), "w") as container:
        audio_stream = container.add_stream(codec, rate=48_000, layout="stereo")
        audio_stream.codec_context.bit_rate = 128_000
        if with_video:
            video_stream = container.add_stream("mpeg4", rate=1, width=32, height=32)
            container.mux(video_stream.encode(av.VideoFrame(32, 32, "yuv420p")))
        resampled = soxr.resample(samples, SAMPLE_RATE, 48_000)
        frame = av.AudioFrame.from_ndarray(np.stack([resampled, resampled]), "fltp", "stereo")
        frame.rate = 48_000
        frame.pts = 0
        container.mux(audio_stream.encode(frame))
        container.mux(audio_stream.encode(None))


def create_decoder_row(samples):
    """Return a `datasets` row with a fake torchcodec decoder."""
    decoded = SimpleNamespace(data=torch.tensor(samples)[None], sample_rate=SAMPLE_RATE)
    return {"audio": SimpleNamespace(get_all_samples=lambda: decoded)}


@pytest.mark.parametrize(
    ("file_name", "subtype", "sample_rate"),
    [
        ("clip.wav", "PCM_16", 22_050),
        ("clip.wav", "PCM_24", 44_100),
        ("clip.wav", "PCM_32", 48_000),
        ("clip.wav", "FLOAT", 96_000),
        ("clip.aiff", "PCM_16", 32_000),
        ("clip.mp3", None, 44_100),
        ("clip.ogg", "VORBIS", 44_100),
        ("clip.ogg", "OPUS", 48_000),
    ],
)
def test_describe_is_invariant_to_format_and_sample_rate(
    predictor, expected, man_samples, tmp_path, file_name, subtype, sample_rate
):
    path = tmp_path / file_name
    soundfile.write(path, soxr.resample(man_samples, SAMPLE_RATE, sample_rate), sample_rate, subtype)
    assert max_score_difference(predictor.describe(path), expected) < 0.03


@pytest.mark.parametrize("as_bytes", [False, True], ids=["path", "bytes"])
@pytest.mark.parametrize("suffix", CONTAINER_CODECS)
def test_describe_is_invariant_to_container(predictor, expected, container_paths, suffix, as_bytes):
    path = container_paths[suffix]
    audio = path.read_bytes() if as_bytes else path
    assert max_score_difference(predictor.describe(audio), expected) < 0.03


@pytest.mark.parametrize("suffix", CONTAINER_CODECS)
def test_load_samples_seeks_accurately_in_container(container_paths, man_samples, suffix):
    segment = load_samples(Clip(container_paths[suffix], start=3.0, duration=2.0))
    assert len(segment) == 2 * SAMPLE_RATE
    max_lag = 800
    search_region = man_samples[3 * SAMPLE_RATE - max_lag : 5 * SAMPLE_RATE + max_lag]
    lag = np.correlate(search_region, segment).argmax() - max_lag
    assert abs(lag) <= 32


@pytest.mark.parametrize("file_name", ["声 é.FLAC", "wrong.mp3", "wrong.raw", "none"])
def test_describe_ignores_name_of_path(predictor, expected, tmp_path, file_name):
    path = shutil.copy(MAN_PATH, tmp_path / file_name)
    assert max_score_difference(predictor.describe(path), expected) == 0


@pytest.mark.parametrize("file_name", ["声 é.FLAC", "wrong.mp3", "wrong.raw", "none"])
def test_describe_ignores_name_and_position_of_open_file(predictor, expected, tmp_path, file_name):
    with open(shutil.copy(MAN_PATH, tmp_path / file_name), "rb") as file:
        for _ in range(2):
            assert max_score_difference(predictor.describe(file), expected) == 0


def test_describe_ignores_non_utf8_tag(predictor, expected, man_samples):
    tag = b"TAG" + "Café à Noël".encode("latin-1").ljust(125, b"\0")
    content = encode_with_sndfile(man_samples, SAMPLE_RATE, "MP3") + tag
    assert max_score_difference(predictor.describe(content), expected) < 0.03


def test_describe_skips_tags_between_concatenated_mp3s(predictor, expected, container_paths):
    tagged_mp3 = container_paths[".mp3"].read_bytes() + b"TAG" + bytes(range(125))
    content = tagged_mp3 + tagged_mp3 + b"junk" * 300
    assert max_score_difference(predictor.describe(content), expected) < 0.03


def test_load_samples_reads_all_concatenated_ogg_streams(man_samples):
    content = b"".join(encode_with_sndfile(man_samples, SAMPLE_RATE, "OGG") for _ in range(2))
    assert len(load_samples(content)) == pytest.approx(2 * len(man_samples), abs=SAMPLE_RATE / 2)


def test_load_samples_reads_mp3_that_changes_rate_and_channels(man_samples):
    resampled = soxr.resample(man_samples, SAMPLE_RATE, 22_050)
    mono_mp3 = encode_with_sndfile(man_samples, SAMPLE_RATE, "MP3")
    stereo_mp3 = encode_with_sndfile(np.column_stack([resampled, resampled]), 22_050, "MP3")
    samples = load_samples(mono_mp3 + stereo_mp3)
    assert len(samples) == pytest.approx(2 * len(man_samples), abs=SAMPLE_RATE / 2)


def test_describe_reads_flac_without_length_in_header(predictor, expected):
    content = bytearray(Path(MAN_PATH).read_bytes())
    content[22:26] = bytes(4)  # as an encoder that writes to a pipe leaves it
    assert max_score_difference(predictor.describe(content), expected) < 1e-4


def test_describe_reads_wav_without_length_in_header(predictor, expected, man_samples):
    content = bytearray(encode_with_sndfile(man_samples, SAMPLE_RATE, "WAV"))
    content[40:44] = bytes(4)  # as an encoder that writes to a pipe leaves it
    assert max_score_difference(predictor.describe(content), expected) < 1e-4


def test_load_samples_reads_segment_of_unseekable_gsm_file(man_samples, tmp_path):
    path = tmp_path / "clip.wav"
    soundfile.write(path, soxr.resample(man_samples, SAMPLE_RATE, 8_000), 8_000, "GSM610")
    segment = load_samples(Clip(path, start=3, duration=2))
    assert np.corrcoef(segment, man_samples[3 * SAMPLE_RATE : 5 * SAMPLE_RATE])[0, 1] > 0.9


def test_load_samples_selects_one_of_eight_channels(man_samples, tmp_path):
    path = tmp_path / "clip.ogg"
    channels = np.zeros((len(man_samples), 8), np.float32)
    channels[:, 0] = man_samples
    soundfile.write(path, channels, SAMPLE_RATE)
    samples = load_samples(Clip(path, channel=0))
    assert np.corrcoef(samples[: len(man_samples)], man_samples)[0, 1] > 0.95


IN_MEMORY_CONVERTERS = {
    "decoder row": create_decoder_row,
    "bytes": lambda _: Path(MAN_PATH).read_bytes(),
    "buffer": lambda _: io.BytesIO(Path(MAN_PATH).read_bytes()),
    "float64": lambda samples: samples.astype(float),
    "int16": lambda samples: (samples * 32_768).astype(np.int16),
    "int16 values in int64": lambda samples: (samples * 32_768).astype(np.int64),
    "int32": lambda samples: (samples * 2.0**31).astype(np.int32),
    "tensor": lambda samples: torch.tensor(samples, requires_grad=True)[None],
    "int tensor": lambda samples: torch.tensor(samples * 32_768).short(),
    "channels first": lambda samples: np.stack([samples, samples]),
    "channels last": lambda samples: np.stack([samples, samples], axis=1),
    "silent channel": lambda samples: np.stack([np.zeros_like(samples), samples]),
    "inverted channel": lambda samples: np.stack([samples, -samples]),
    "pair": lambda samples: (samples, SAMPLE_RATE),
    "array row": lambda samples: {"audio": {"array": samples.tolist(), "sampling_rate": SAMPLE_RATE}},
    "path row": lambda _: {"path": MAN_PATH, "bytes": None},
    "DC offset": lambda samples: samples + 0.3,
    "30 dB quieter": lambda samples: samples / 31.6,
}


@pytest.mark.parametrize("form", IN_MEMORY_CONVERTERS)
def test_describe_is_invariant_to_in_memory_form(predictor, expected, man_samples, form):
    audio = IN_MEMORY_CONVERTERS[form](man_samples)
    assert max_score_difference(predictor.describe(audio, sample_rate=SAMPLE_RATE), expected) < 1e-3


@pytest.mark.parametrize(
    "relative_position",
    [pytest.param(0, marks=pytest.mark.xfail(strict=True, reason="the bundled weights give 0.034")), 0.27, 1],
)
def test_describe_is_invariant_to_long_silence(predictor, expected, man_samples, relative_position):
    silence = np.zeros(12 * SAMPLE_RATE + 123)
    padded = np.insert(man_samples, int(relative_position * len(man_samples)), silence)
    assert max_score_difference(predictor.describe(padded, sample_rate=SAMPLE_RATE), expected) < 0.03


def test_describe_reads_requested_channel(predictor, expected, man_samples, woman_samples):
    stereo = np.stack([np.resize(woman_samples, len(man_samples)), man_samples])
    actual = predictor.describe(stereo, sample_rate=SAMPLE_RATE, channel=1)
    assert max_score_difference(actual, expected) < 1e-4


def test_describe_prefers_row_audio_to_stale_path(predictor, expected):
    row = {"path": "/missing/a.flac", "audio": {"path": "a.flac", "bytes": Path(MAN_PATH).read_bytes()}}
    assert predictor.describe(row).scores == expected.scores


def test_describe_does_not_modify_input_array(predictor, man_samples):
    samples = man_samples + 0.1
    predictor.describe(samples, sample_rate=SAMPLE_RATE)
    assert (samples == man_samples + 0.1).all()


def test_describe_memory_does_not_grow_with_file_length(predictor, man_samples, tmp_path, monkeypatch):
    # Each worker holds a few windows, so their number is fixed.
    monkeypatch.setattr("voicelex.runtime.threads.get_worker_count", lambda: 2)
    path = tmp_path / "long.wav"
    peak_bytes = {}
    for minutes in (5, 12):
        soundfile.write(path, np.resize(man_samples, minutes * 60 * SAMPLE_RATE), SAMPLE_RATE)
        tracemalloc.start()
        assert predictor.describe(path).speech_seconds > 40 * minutes
        _, peak_bytes[minutes] = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes[12] < 1.3 * peak_bytes[5]


@given(sample_count=st.integers(1, 5_000), window_samples=st.integers(30, 2_000))
def test_read_windows_partitions_samples(sample_count, window_samples):
    samples = np.arange(sample_count, dtype=np.float32)
    windows = list(read_windows(Clip(samples, sample_rate=SAMPLE_RATE), window_samples))
    assert (np.concatenate(windows) == samples).all()
    assert max(map(len, windows)) < window_samples * 4 / 3


@pytest.mark.parametrize(
    ("path", "name"),
    [(Path("声 é.wav"), "声 é.wav"), ("caf\udce9.wav", r"caf\udce9.wav")],
    ids=["valid", "invalid"],
)
def test_clip_name_escapes_only_undecodable_bytes(path, name):
    assert Clip(path).name == name


def test_format_path_is_idempotent():
    name = format_path(os.fsencode("caf\udce9.wav"))
    assert format_path(name) == name
