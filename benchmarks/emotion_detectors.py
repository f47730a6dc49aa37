"""Refits the detectors of `voicelex/captions/emotions.py` to the bundled base model, and prints them.

Usage: VOICELEX_DATA=DATA python benchmarks/emotion_detectors.py

Run it after any change to the bundled weights. Only the encoder's training speakers are used.
"""

import numpy as np
from shared import DATA_DIRECTORY, load_components, print_table

from voicelex.captions.emotions import DETECTORS, compute_vote_fractions
from voicelex.datasets.bundle import read_data_bundle
from voicelex.training.encoding import encode_dataset
from voicelex.training.heads.ridge import fit_logistic_regression

ACTED_CORPUS = "crema-d"
READ_CORPORA = ("libritts", "common-voice", "speechocean762", "pvqd")
FILE_NAME_CODES = {"happy": "_HAP_", "sad": "_SAD_"}
# The most false detections among the clips of LibriTTS and of Common Voice, and among neutral acted clips.
MAX_READING_RATES = {"happy": 0.012, "sad": 0.018}
MAX_NEUTRAL_RATE = 0.02
NEUTRAL_WEIGHT = 4
STRONGLY_ACTED_WEIGHT = 6


class TrainingClips:
    """The base head's predictions for the training speakers. Each array has one entry per clip."""

    def __init__(self):
        dataset = read_data_bundle(DATA_DIRECTORY)
        dataset = dataset.select_speakers(
            speaker
            for speaker in dataset.speakers
            if speaker.in_encoder_training_set and speaker.corpus in (ACTED_CORPUS, *READ_CORPORA)
        )
        dataset, _ = encode_dataset(load_components().pipeline, dataset)
        clips = [(speaker, index) for speaker in dataset.speakers for index in speaker.clip_features]
        self.corpora = np.array([speaker.corpus for speaker, _ in clips])
        head = load_components().head
        vectors = head.predict([speaker.clip_features[index] for speaker, index in clips]).vectors
        self._fractions = [compute_vote_fractions(head, vector) for vector in vectors]
        self._axis_values = [dict(zip(head.axes, vector, strict=True)) for vector in vectors]
        self._file_names = np.array([speaker.clips[index].name for speaker, index in clips])

    def find_acted(self, code):
        """Return the mask of the acted clips that have `code` in their file name."""
        return (self.corpora == ACTED_CORPUS) & (np.strings.find(self._file_names, code) >= 0)

    def build_inputs(self, detector):
        """Return the (clips, weights) inputs of `detector`: log vote fractions, then axes."""
        return np.array(list(map(detector.build_inputs, self._fractions, self._axis_values, strict=True)))


def fit_detector(clips, emotion):
    """Return the weights of the inputs, rounded to two decimals, and the threshold on their sum."""
    inputs = clips.build_inputs(DETECTORS[emotion])
    is_emotion = clips.find_acted(FILE_NAME_CODES[emotion])
    is_neutral = clips.find_acted("_NEU_")
    is_strongly_acted = is_emotion & clips.find_acted("_HI.")
    clip_weights = np.select([is_neutral, is_strongly_acted], [NEUTRAL_WEIGHT, STRONGLY_ACTED_WEIGHT], 1)
    weights = fit_logistic_regression(inputs, is_emotion, clip_weights)[0, :-1].round(2)

    evidence = inputs @ weights
    thresholds = [np.quantile(evidence[is_neutral], 1 - MAX_NEUTRAL_RATE)]
    for corpus in ("libritts", "common-voice"):
        thresholds.append(np.quantile(evidence[clips.corpora == corpus], 1 - MAX_READING_RATES[emotion]))
    return weights, max(thresholds)


def main():
    clips = TrainingClips()
    for emotion, detector in DETECTORS.items():
        weights, threshold = fit_detector(clips, emotion)
        names = [*detector.log_fraction_weights, *detector.axis_weights, "threshold"]
        print_table(emotion, names, [[f"{value:.2f}" for value in (*weights, threshold)]])


if __name__ == "__main__":
    main()
