"""How often `several_speakers` is set, for single-speaker corpora and for mixtures of two voices."""

import numpy as np
from recordings import MIXTURES, sample_speakers
from shared import get_sources_directory, load_engine, load_held_out_speakers, print_table

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.datasets.corpora.voicenet import read_voicenet
from voicelex.datasets.sources import HELD_OUT_FOLD, split_source_folds
from voicelex.diarization.detection import has_multiple_speakers
from voicelex.encoders.features import ClipFeatures

MIXTURE_COUNT = 100


def detect_speakers(clips):
    """Return whether each clip is flagged. A clip that cannot be described is not."""
    results = load_engine().encode(clips)
    return np.array(
        [isinstance(result, ClipFeatures) and has_multiple_speakers(result) for result in results]
    )


def benchmark_corpora():
    voicenet_folds = split_source_folds(read_voicenet(get_sources_directory()).speakers)
    corpora = {"VoiceNet": voicenet_folds[HELD_OUT_FOLD], "PVQD": load_held_out_speakers("pvqd")}
    rows = []
    for name, speakers in corpora.items():
        is_flagged = detect_speakers([speaker.clips[0] for speaker in speakers])
        rows.append((name, len(is_flagged), f"{is_flagged.mean():.1%}"))
    print_table("Clips published as one speaker", ["Corpus", "Clips", "Flagged"], rows)


def benchmark_mixtures():
    rng = np.random.default_rng(0)
    pairs = [sample_speakers(load_held_out_speakers("dev-other"), 2, rng) for _ in range(MIXTURE_COUNT)]
    is_same_sex = np.array([first.sex == second.sex for first, second in pairs])
    rows = []
    for name, create_mixture in MIXTURES.items():
        is_flagged = detect_speakers([(create_mixture(*pair, rng), SAMPLE_RATE) for pair in pairs])
        subsets = (is_flagged, is_flagged[is_same_sex], is_flagged[~is_same_sex])
        rows.append((name, *(f"{subset.mean():.0%}" for subset in subsets)))
    title = f"Flagged, of {MIXTURE_COUNT} mixtures, {is_same_sex.sum()} of them of one sex"
    print_table(title, ["Recording", "All", "Same sex", "A woman and a man"], rows)


def benchmark_detection():
    benchmark_corpora()
    benchmark_mixtures()
