"""Fixtures and settings shared by all tests."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from huggingface_hub import constants as hub_constants
from hypothesis import settings

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor
from voicelex.training.augmentation.effects import change_speed

_MAX_HUB_TIMEOUT_SECONDS = 600
_SLOWEST_TEST_MODULES = ("test_real_speech", "test_rebuild")

# Without these, the idle threads of each pytest worker busy-wait on the other workers' cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Otherwise `datasets.load_dataset` sends a request to the Hub even for local files.
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
# The Hub client overflows on a very large timeout, and a test should not wait that long anyway. The constant
# applies to this process, and the variable to its subprocesses.
hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, _MAX_HUB_TIMEOUT_SECONDS)
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(hub_constants.HF_HUB_ETAG_TIMEOUT)
settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Schedule the slowest modules first, so that the parallel workers finish at about the same time."""
    items.sort(key=lambda item: item.path.stem not in _SLOWEST_TEST_MODULES)


@pytest.fixture(scope="session", autouse=True)
def isolated_text_cache(tmp_path_factory):
    """A temporary text embedding cache, which keeps tests from reading or writing the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VOICELEX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def predictor():
    """The default model on the CPU."""
    return AttributePredictor.from_pretrained(device="cpu")


@pytest.fixture(scope="session")
def woman_samples():
    """The 16 kHz float32 waveform of `WOMAN_PATH`."""
    samples, _ = soundfile.read(WOMAN_PATH, dtype="float32")
    return samples


@pytest.fixture(scope="session")
def man_samples():
    """The 16 kHz float32 waveform of `MAN_PATH`."""
    samples, _ = soundfile.read(MAN_PATH, dtype="float32")
    return samples


@pytest.fixture(scope="session")
def data_directory():
    """The data bundle of real speech. Tests that use it are skipped unless VOICELEX_DATA is set."""
    if not os.environ.get("VOICELEX_DATA"):
        pytest.skip("needs real speech: set VOICELEX_DATA")
    return Path(os.environ["VOICELEX_DATA"])


@pytest.fixture(scope="session")
def corpus_directory(tmp_path_factory, woman_samples, man_samples):
    """Sixteen synthetic speakers, f0 to f7 and m0 to m7, each a directory with 0.wav and 1.wav.

    The speakers are speed-perturbed copies of the two example clips. Within a sex, pitch rises with
    the index.
    """
    directory = tmp_path_factory.mktemp("corpus")
    for sex, samples in {"f": woman_samples, "m": man_samples}.items():
        for speaker_index, speed in enumerate(np.linspace(0.82, 1.22, 8)):
            speaker_directory = directory / f"{sex}{speaker_index}"
            speaker_directory.mkdir()
            clips = np.array_split(change_speed(samples, speed), 2)
            for clip_index, clip in enumerate(clips):
                soundfile.write(speaker_directory / f"{clip_index}.wav", clip, 16_000)
    return directory


@pytest.fixture(scope="session")
def speaker_descriptions(predictor, corpus_directory):
    """The Description of each speaker in `corpus_directory`, by speaker name."""
    return {
        directory.name: predictor.describe_speaker(sorted(directory.iterdir()))
        for directory in sorted(corpus_directory.iterdir())
    }
