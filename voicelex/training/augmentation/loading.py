"""Construction of the training augmenter from the recordings in the data directory."""

from pathlib import Path

import numpy as np

from voicelex.audio.windows import load_samples
from voicelex.datasets.bundle import load_noise_recordings
from voicelex.manifests.directories import find_audio_files
from voicelex.training.augmentation.augmenter import Augmenter, RecordedSounds
from voicelex.training.augmentation.effects import change_speed
from voicelex.training.augmentation.rooms import simulate_shoebox_room
from voicelex.training.augmentation.sounds import synthesize_babble

_BABBLE_RECORDING_NAME = "coffee-shop"  # The noise recording that contains voices.
_CLIPS_PER_BABBLE = 8


def load_training_augmenter(data_directory: Path, *, variety: int = 10) -> Augmenter:
    """Build the augmenter that the bundled weights were trained with. It uses no held-out recording.

    Args:
        data_directory: The directory of corpora and sounds that `voicelex.datasets.bundle` reads.
        variety: A multiplier for the number of synthetic sounds, babble mixtures and impulse responses.
    """
    noises = load_noise_recordings(data_directory, "noise", held_out=False)
    events = load_noise_recordings(data_directory, "sounds", held_out=False)
    music = load_noise_recordings(data_directory, "music", held_out=False)
    rooms = load_noise_recordings(data_directory, "rooms", held_out=False)
    rng = np.random.default_rng(0)

    # Repeat the recorded babble, so that it is drawn as often as all synthetic babble together.
    babble = [noises.pop(_BABBLE_RECORDING_NAME)] * variety
    speech_paths = list(find_audio_files(data_directory / "librispeech" / "train-clean-100"))
    for _ in range(variety):
        indices = rng.integers(len(speech_paths), size=_CLIPS_PER_BABBLE)
        babble.append(synthesize_babble([load_samples(speech_paths[index]) for index in indices], rng))

    # Resampling an impulse response simulates a room of another size.
    speeds = np.linspace(0.7, 1.4, 3 * variety)
    impulse_responses = [change_speed(response, speed) for response in rooms.values() for speed in speeds]
    impulse_responses += [simulate_shoebox_room(rng) for _ in range(30 * variety)]

    recordings = RecordedSounds(
        noises=list(noises.values()),
        events=list(events.values()),
        music=list(music.values()),
        babble=babble,
        impulse_responses=impulse_responses,
    )
    return Augmenter(recordings, variety=variety)
