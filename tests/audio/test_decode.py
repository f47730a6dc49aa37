"""The arguments of a clip, and decoding in a forked process."""

import io
import multiprocessing
import threading
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tests.support import MAN_PATH
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.decode import decode_audio
from voicelex.audio.source import Clip
from voicelex.audio.windows import load_samples
from voicelex.errors import AudioError

INVALID_NUMBERS = ["1", b"1", [1], 1j, True, np.True_, np.nan, np.inf, -1, 1e308, 10**400]
TIMEOUT_SECONDS = 30


class BlockingFile(io.BytesIO):
    """A file that blocks in the first read that soundfile makes, while soundfile holds its lock."""

    def __init__(self, content):
        super().__init__(content)
        self.is_blocked = threading.Event()
        self.may_resume = threading.Event()

    def read(self, size=-1):
        if size == 12:  # libsndfile's format detection
            self.is_blocked.set()
            self.may_resume.wait(TIMEOUT_SECONDS)
        return super().read(size)


@pytest.mark.parametrize("value", INVALID_NUMBERS, ids=lambda value: repr(value)[:10])
@pytest.mark.parametrize("field", ["start", "duration", "channel", "sample_rate"])
def test_load_samples_invalid_number_raises(field, value):
    clip = Clip(np.ones(SAMPLE_RATE), **{"sample_rate": SAMPLE_RATE, field: value})
    with pytest.raises(AudioError, match=field.replace("_", " ")):
        load_samples(clip)


@pytest.mark.parametrize("number_type", [int, float, np.float16, np.uint8, Fraction])
def test_load_samples_accepts_any_real_type(number_type):
    segment = load_samples(Clip(MAN_PATH, start=number_type(5), duration=number_type(2)))
    np.testing.assert_array_equal(segment, load_samples(MAN_PATH)[5 * SAMPLE_RATE : 7 * SAMPLE_RATE])


def test_load_samples_reads_name_that_starts_with_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("~a.wav").write_bytes(Path(MAN_PATH).read_bytes())
    np.testing.assert_array_equal(load_samples("~a.wav"), load_samples(MAN_PATH))


def test_load_samples_ragged_list_raises():
    with pytest.raises(AudioError, match="not an array of samples"):
        load_samples(Clip([[[1], [1, 2]], [1]], sample_rate=SAMPLE_RATE))


def test_load_samples_read_failure_raises(tmp_path):
    with open(tmp_path / "clip.wav", "wb") as file:
        file.write(b"RIFF")
        with pytest.raises(AudioError, match="cannot be read"):
            load_samples(file)


def test_decode_audio_keeps_channel_subset():
    samples = np.tile(np.arange(4), (100, 1))
    [(chunk, _)] = decode_audio(Clip(samples, sample_rate=SAMPLE_RATE, channel_subset=(1, 3)))
    assert chunk[0].tolist() == [1, 3]


@pytest.mark.parametrize("channel_subset", [(0, 1), (), 0, (-1,)])
def test_load_samples_invalid_channel_subset_raises(channel_subset):
    with pytest.raises(AudioError, match="channel"):
        load_samples(Clip(MAN_PATH, channel_subset=channel_subset))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_load_samples_works_in_child_forked_while_another_thread_decodes():
    file = BlockingFile(Path(MAN_PATH).read_bytes())
    thread = threading.Thread(target=load_samples, args=[file])
    thread.start()
    assert file.is_blocked.wait(TIMEOUT_SECONDS)
    child = multiprocessing.get_context("fork").Process(target=load_samples, args=[MAN_PATH], daemon=True)
    child.start()
    file.may_resume.set()
    thread.join()
    child.join(TIMEOUT_SECONDS)
    assert child.exitcode == 0
