import numpy as np
import pytest
import soundfile


@pytest.fixture(scope="session")
def multi_speaker_directory(tmp_path_factory, woman_samples, man_samples):
    """A corpus in which Ann's first and longest clip includes a man, and "both" names two speakers."""
    clips = {
        "ann/0.wav": np.concatenate([woman_samples, man_samples]),
        "ann/1.wav": woman_samples[:60_000],
        "ann/2.wav": woman_samples[60_000:],
        "both/0.wav": woman_samples,
        "both/1.wav": man_samples,
    }
    directory = tmp_path_factory.mktemp("multi-speaker")
    for name, samples in clips.items():
        (directory / name).parent.mkdir(exist_ok=True)
        soundfile.write(directory / name, samples, 16_000)
    return directory
