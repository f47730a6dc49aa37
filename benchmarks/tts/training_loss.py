"""Whether training on VoiceLoss changes real voices as requested, according to Praat."""

import numpy as np
import torch
from shared import load_held_out_speakers, load_predictor, print_table
from train_on_words import PRAAT_CHECKS, get_measure_name, measure_changes

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.tts import VoiceLoss


def benchmark_loss():
    speakers = [
        *load_held_out_speakers("dev-other")[:20],
        *load_held_out_speakers("common-voice")[:20],
        *load_held_out_speakers("emo-db"),
    ]
    waveforms = [np.hstack([load_samples(path) for path in speaker.clips[:4]]) for speaker in speakers]
    clips = torch.tensor(np.array([np.resize(samples, 4 * SAMPLE_RATE) for samples in waveforms]))
    loss = VoiceLoss(load_predictor())

    rows = []
    for phrase, (measure, expected_sign) in PRAAT_CHECKS.items():
        changes = np.hstack([measure_changes(batch, SAMPLE_RATE, phrase, loss) for batch in clips.split(10)])
        accuracy = (expected_sign * changes > 0).mean()
        rows.append((phrase, get_measure_name(measure), f"{accuracy:.0%}", f"{np.median(changes):+.1f}"))
    print_table(f"{len(speakers)} voices", ["Phrase", "Praat's measure", "Right way", "Median change"], rows)
