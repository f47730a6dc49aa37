"""Sensitivity of word scores to recording conditions.

Usage: python benchmarks/robustness.py

The speakers, noises, music and recorded room are held out from the encoder and the head.
"""

from functools import partial
from itertools import compress, groupby

import numpy as np
from shared import DATA_DIRECTORY, load_held_out_speakers, load_predictor, print_table

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.datasets.bundle import load_noise_recordings, read_data_bundle
from voicelex.datasets.labels import get_word_label
from voicelex.encoders.features import ClipFeatures
from voicelex.evaluation.metrics import compute_correlations
from voicelex.predictor import get_engine
from voicelex.text.lexicon import load_lexicon
from voicelex.training.augmentation import effects
from voicelex.training.augmentation.rooms import compute_c50_db, simulate_statistical_room


def list_voice_words(predictor):
    """List the axes that describe the voice, as opposed to the recording, and the words that use them."""
    voice_axes = set(compress(predictor.axes, get_engine(predictor).vector_space.voice_axis_mask))
    words = {word for word, entry in load_lexicon().items() if entry.weights.keys() & voice_axes}
    return sorted(voice_axes | words)


def stack_scores(descriptions, words):
    return np.array([[description.scores[word] for word in words] for description in descriptions])


def score_waveforms(predictor, waveforms, words):
    """Return scores of shape (waveforms, words), with NaN for each waveform that is rejected."""
    engine = get_engine(predictor)
    results = list(engine.encode(waveforms, sample_rate=SAMPLE_RATE))
    is_accepted = [isinstance(result, ClipFeatures) for result in results]
    clip_features = [result for result in results if isinstance(result, ClipFeatures)]
    descriptions = engine.describe_features(clip_features, engine.build_vocabulary(words))
    scores = np.full((len(waveforms), len(words)), np.nan)
    scores[is_accepted] = stack_scores(descriptions, words)
    return scores


def build_degradations(rng):
    """Map the name of each condition to a function that applies it to a waveform."""
    load_recordings = partial(load_noise_recordings, DATA_DIRECTORY, held_out=True)
    noises = list(load_recordings("noise").values())
    rain = [samples for name, samples in load_recordings("sounds").items() if "rain" in name]
    (music,) = load_recordings("music").values()
    (auditorium,) = load_recordings("rooms").values()
    simulated_rooms = [simulate_statistical_room(rng) for _ in range(30)]
    simulated_room = min(simulated_rooms, key=lambda response: abs(compute_c50_db(response) - 2))

    def add_random_noise(samples, recordings, snr_db):
        noise = effects.sample_excerpt(recordings[rng.integers(len(recordings))], len(samples), rng)
        return effects.add_noise(samples, noise, snr_db)

    def sample_silence_length():
        return rng.integers(5 * SAMPLE_RATE, 20 * SAMPLE_RATE)

    def insert_silence(samples):
        return np.insert(samples, rng.integers(len(samples)), np.zeros(sample_silence_length()))

    def surround_with_music(samples):
        excerpt = effects.sample_excerpt(music, 10 * SAMPLE_RATE, rng)
        gain = effects.compute_rms(samples) / effects.compute_rms(excerpt)
        return np.insert(excerpt * gain, 5 * SAMPLE_RATE, samples)

    auditorium_name = f"an auditorium, C50 {compute_c50_db(auditorium):.0f} dB"
    simulated_room_name = f"a simulated room, C50 {compute_c50_db(simulated_room):.0f} dB"
    return {
        "clean": lambda samples: samples,
        "noise at 15 dB": partial(add_random_noise, recordings=noises, snr_db=15),
        "noise at 5 dB": partial(add_random_noise, recordings=noises, snr_db=5),
        "rain at 5 dB": partial(add_random_noise, recordings=rain, snr_db=5),
        auditorium_name: partial(effects.apply_reverb, impulse_response=auditorium),
        simulated_room_name: partial(effects.apply_reverb, impulse_response=simulated_room),
        "telephone": effects.apply_telephone_band,
        "Opus at 16 kbit/s": partial(effects.apply_opus_codec, bitrate_kbps=16),
        "silence inside": insert_silence,
        "silence before": lambda samples: np.pad(samples, (sample_silence_length(), 0)),
        "30 dB quieter, in 16 bits": lambda samples: np.round(samples * 32_768 / 31.6),
        "music before and after": surround_with_music,
    }


def benchmark_degradations(predictor, speakers):
    waveforms = [load_samples(path) for speaker in speakers for path in speaker.clips]
    voice_words = list_voice_words(predictor)
    rated_columns = [voice_words.index(word) for word in predictor.words]
    dataset = read_data_bundle(DATA_DIRECTORY)
    labels = dataset.pivot_labels([get_word_label(word) for word in predictor.words], with_audio=False)
    ratings = labels.means[[labels.label_keys.index((*speaker.key, None)) for speaker in speakers]]
    clean_scores = score_waveforms(predictor, waveforms, voice_words)

    rows = []
    for name, degrade in build_degradations(np.random.default_rng(0)).items():
        scores = score_waveforms(predictor, [degrade(samples) for samples in waveforms], voice_words)
        differences = scores - clean_scores
        mean_shifts = np.abs(np.nanmean(differences, axis=0))
        max_clip_shifts = np.abs(differences[:, rated_columns]).max(axis=1)
        rated_scores = scores[:, rated_columns]
        # Every speaker of dev-other has the same number of clips.
        speaker_scores = np.nanmean(rated_scores.reshape(len(speakers), -1, len(rated_columns)), axis=1)
        rows.append(
            (
                name,
                np.isnan(max_clip_shifts).sum(),
                compute_correlations(rated_scores, clean_scores[:, rated_columns]).mean(),
                mean_shifts[rated_columns].mean(),
                mean_shifts[rated_columns].max(),
                *np.nanpercentile(max_clip_shifts, [50, 95]),
                compute_correlations(speaker_scores, ratings).mean(),
                f"{mean_shifts.max():.3f} ({voice_words[mean_shifts.argmax()]})",
            )
        )
    header = [
        "Condition",
        "Refused",
        "r with clean",
        "Mean shift",
        "Largest shift",
        "A clip's worst word: median",
        "95th centile",
        "r with ratings",
        f"Largest shift of any of {len(voice_words)} voice words",
    ]
    print_table(f"{len(waveforms)} clips of {len(speakers)} speakers", header, rows)


def score_chapters(predictor, chapters):
    """Score each chapter, a list of paths, as a whole and by four single clips."""
    pooled = [predictor.describe_speaker(paths) for paths in chapters]
    single = [predictor.describe(paths[index % len(paths)]) for paths in chapters for index in range(4)]
    return stack_scores(pooled, predictor.words), stack_scores(single, predictor.words)


def benchmark_chapter_consistency(predictor, speakers):
    first_chapters = []
    second_chapters = []
    for speaker in speakers:
        chapters = [list(paths) for _, paths in groupby(speaker.clips, key=lambda path: path.parent)]
        if len(chapters) > 1:
            first_chapters.append(chapters[0])
            second_chapters.append(chapters[1])
    first_pooled, first_single = score_chapters(predictor, first_chapters)
    second_pooled, second_single = score_chapters(predictor, second_chapters)
    rows = [
        ("A chapter's clips together", compute_correlations(first_pooled, second_pooled).mean()),
        ("One clip from each", compute_correlations(first_single, second_single).mean()),
    ]
    print_table(f"Two chapters of {len(first_chapters)} speakers", ["Compared", "Mean per-word r"], rows)


def main():
    speakers = load_held_out_speakers("dev-other")
    predictor = load_predictor()
    benchmark_degradations(predictor, speakers)
    benchmark_chapter_consistency(predictor, speakers)


if __name__ == "__main__":
    main()
