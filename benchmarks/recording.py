"""Accuracy of the recording measures, speech detection, pitch tracking and multi-speaker detection.

Usage: python benchmarks/recording.py [SECTION ...]

The sections are the keys of `SECTIONS`, and the default is all of them. "quality", "overlap" and "refusals"
need VOICELEX_SOURCES.

Every speaker, noise, piece of music and room is held out from the encoder, unless its row says otherwise.
"""

import argparse
import time
from collections import defaultdict
from functools import cache, partial

import numpy as np
import torch
from shared import DATA_DIRECTORY, get_sources_directory, load_components, load_held_out_speakers, print_table
from sklearn.metrics import roc_auc_score

from voicelex.audio.constants import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.datasets.bundle import load_noise_recordings
from voicelex.datasets.corpora.ami import read_ami
from voicelex.datasets.sources import read_source_index
from voicelex.diarization.detection import has_multiple_speakers
from voicelex.encoders.features import ClipFeatures
from voicelex.encoders.measures import RECORDING_MEASURE_NAMES, VOICE_MEASURE_NAMES
from voicelex.recording import QUALITY_RULES
from voicelex.training.augmentation import effects, transmission
from voicelex.training.augmentation.augmenter import DegradedAudio
from voicelex.training.distillation.teachers import load_distill_mos
from voicelex.training.release.recording_checks import DegradationSampler, encode_degraded_clips

CORPORA = ("dev-other", "libritts-r", "common-voice", "speechocean762", "crema-d", "emo-db", "pvqd")
PITCH_INDEX = VOICE_MEASURE_NAMES.index("pitch_hz")


@cache
def load_waveforms_by_speaker(corpus):
    return [[load_samples(path) for path in speaker.clips] for speaker in load_held_out_speakers(corpus)]


def load_waveforms(corpus):
    return [samples for waveforms in load_waveforms_by_speaker(corpus) for samples in waveforms]


def load_sounds(kind, *, held_out=True):
    return list(load_noise_recordings(DATA_DIRECTORY, kind, held_out=held_out).values())


def encode_waveforms(waveforms):
    """Return the features of each waveform, or the error with which it was rejected."""
    return list(load_components().pipeline.encode_clips(waveforms, sample_rate=SAMPLE_RATE))


@cache
def encode_corpus(corpus):
    return encode_waveforms(load_waveforms(corpus))


def drop_errors(results):
    return [result for result in results if isinstance(result, ClipFeatures)]


def get_measure(clip_features, name):
    return np.array([features.recording[RECORDING_MEASURE_NAMES.index(name)] for features in clip_features])


def estimate_snr_from_energy(samples):
    """Treat the quietest tenth of the frames as noise, and the loudest half as speech plus noise."""
    frames = samples[: len(samples) // HOP_LENGTH * HOP_LENGTH].reshape(-1, HOP_LENGTH)
    power = np.sort(frames.var(axis=1))
    noise_power = power[: len(power) // 10].mean()
    return 10 * np.log10(power[len(power) // 2 :].mean() / noise_power - 1)


def format_errors(estimates, targets):
    return f"{np.abs(estimates - targets).mean():.1f} dB, r {np.corrcoef(estimates, targets)[0, 1]:.2f}"


def add_random_interference(samples, interferers, rng):
    """With probability 0.5, add a second speaker. Returns the waveform, and 1 if it was changed."""
    if rng.random() < 0.5:
        return samples, 0
    interferer = effects.sample_excerpt(interferers[rng.integers(len(interferers))], len(samples), rng)
    return effects.add_noise(samples, interferer, rng.uniform(0, 10)), 1


def evaluate_snr_and_c50(sampler, clean_waveforms):
    pipeline = load_components().pipeline
    noisy = encode_degraded_clips(pipeline, sampler.add_noise, clean_waveforms)
    reverberant = encode_degraded_clips(pipeline, sampler.add_reverberation, clean_waveforms)
    energy_snrs = np.array([estimate_snr_from_energy(samples) for samples in noisy.waveforms])
    unbiased_snrs = energy_snrs - np.median(energy_snrs - noisy.targets)
    c50_errors = format_errors(get_measure(reverberant.features, "c50_db"), reverberant.targets)
    median_c50_error = np.abs(reverberant.targets - np.median(reverberant.targets)).mean()
    return [
        ("SNR, 0 to 30 dB", format_errors(get_measure(noisy.features, "snr_db"), noisy.targets)),
        ("  by frame energies", format_errors(energy_snrs, noisy.targets)),
        ("  by frame energies, less their bias", format_errors(unbiased_snrs, noisy.targets)),
        (f"C50, {reverberant.targets.min():.0f} to 30 dB", c50_errors),
        ("  always the median", f"{median_c50_error:.1f} dB"),
    ]


def evaluate_detectors(sampler, clean_waveforms, rng):
    pipeline = load_components().pipeline
    home_waveforms = load_waveforms("common-voice")[:300]
    add_second_speaker = partial(add_random_interference, interferers=clean_waveforms, rng=rng)
    # Each entry is a degradation, the measure that detects it, and the sign of that measure's response.
    detectors = {
        "Telephone band": (sampler.apply_telephone_channel, "bandwidth_hz", -1),
        "Music, against noise as loud": (sampler.add_music, "music", 1),
        "A second speaker, 0 to 10 dB under": (add_second_speaker, "overlap", 1),
        "Clipping of 0.3 to 20%": (sampler.apply_clipping, "clipping_percent", 1),
    }
    rows = []
    for name, (degradation, measure_name, sign) in detectors.items():
        studio_clips = encode_degraded_clips(pipeline, degradation, clean_waveforms)
        home_clips = encode_degraded_clips(pipeline, degradation, home_waveforms)
        aucs = [
            roc_auc_score(clips.targets > 0, sign * get_measure(clips.features, measure_name))
            for clips in (studio_clips, home_clips)
        ]
        rows.append((f"{name}: AUC; on home recordings", "; ".join(f"{auc:.3f}" for auc in aucs)))
        if measure_name == "clipping_percent":
            is_clipped = studio_clips.targets > 0
            estimates = get_measure(studio_clips.features, measure_name)[is_clipped]
            percentiles = np.percentile(estimates / studio_clips.targets[is_clipped], [10, 90])
            rows.append(("Clipping over the truth: 10th to 90th centile", str(percentiles.round(2))))
    return rows


def benchmark_measures(rng):
    sampler = DegradationSampler(DATA_DIRECTORY)
    clean_waveforms = load_waveforms("libritts-r") * 2
    rows = evaluate_snr_and_c50(sampler, clean_waveforms) + evaluate_detectors(sampler, clean_waveforms, rng)
    print_table(f"{len(clean_waveforms)} clips with known faults", ["Measure", "Mean error, or AUC"], rows)


def benchmark_corpora():
    rows = []
    for corpus in CORPORA:
        results = encode_corpus(corpus)
        clip_features = drop_errors(results)
        rejected_count = len(results) - len(clip_features)
        medians = [
            f"{np.median(get_measure(clip_features, name)):.0f}"
            for name in ("snr_db", "c50_db", "bandwidth_hz")
        ]
        music_rate = np.mean(get_measure(clip_features, "music") > 0.5)
        multi_speaker_rate = np.mean([has_multiple_speakers(features) for features in clip_features])
        rates = [f"{music_rate:.1%}", f"{multi_speaker_rate:.1%}"]
        rows.append((corpus, len(results), rejected_count, *medians, *rates))
    header = ["Corpus", "Clips", "Refused", "SNR", "C50", "Bandwidth", "Music", "Several speakers"]
    print_table("Unseen speakers as recorded, with medians", header, rows)


def load_sound_sections(kind):
    """Split the held-out recordings of `kind` into sections of at least 5 s."""
    sections = []
    for samples in load_sounds(kind):
        sections += np.array_split(samples, len(samples) // (5 * SAMPLE_RATE))
    return sections


def benchmark_speech_detection(rng):
    speech = load_waveforms("dev-other")[::4]
    noises = load_sound_sections("noise")
    noisy_speech = []
    for samples in speech:
        noise = effects.sample_excerpt(noises[rng.integers(len(noises))], len(samples), rng)
        noisy_speech.append(effects.add_noise(samples, noise, 5))
    waveforms_by_name = {
        "speech at 5 dB": noisy_speech,
        "synthetic whispers": [effects.convert_to_whisper(samples, rng) for samples in speech],
        "city and insects": noises,
        "music": load_sound_sections("music"),
        "rain, roosters and chainsaws": load_sounds("sounds"),
        "the other sounds, which it was trained on": load_sounds("sounds", held_out=False),
    }
    rows = [
        (name, len(waveforms), len(drop_errors(encode_waveforms(waveforms))))
        for name, waveforms in waveforms_by_name.items()
    ]
    print_table("What counts as speech", ["Sound", "Clips", "Described"], rows)


def benchmark_high_pitch():
    waveforms = load_waveforms("libritts-r")[:40]
    original_pitches_hz = [features.measures[PITCH_INDEX] for features in encode_corpus("libritts-r")[:40]]
    rows = []
    for target_hz in (300, 450, 660, 850, 1_000):
        shifted = [
            effects.change_voice(samples, pitch=target_hz / pitch_hz, formants=1.15, pitch_range=0.5)
            for samples, pitch_hz in zip(waveforms, original_pitches_hz, strict=True)
        ]
        clip_features = drop_errors(encode_waveforms(shifted))
        estimates_hz = np.array([features.measures[PITCH_INDEX] for features in clip_features])
        correct_count = (np.abs(estimates_hz / target_hz - 1) < 0.06).sum()
        rows.append((target_hz, np.nanmedian(estimates_hz), f"{correct_count} of {len(waveforms)}"))
    print_table("Voices resynthesized at a high pitch", ["Hz", "Median found", "Within a semitone"], rows)


def benchmark_multi_speaker_detection(rng):
    speakers = load_held_out_speakers("dev-other")

    def sample_turn(speaker_index, seconds):
        """Draw a unit-RMS excerpt that avoids the first and last 0.2 s of its clip."""
        waveforms = load_waveforms_by_speaker("dev-other")[speaker_index]
        candidates = [samples for samples in waveforms if len(samples) > (seconds + 0.4) * SAMPLE_RATE]
        trimmed = candidates[rng.integers(len(candidates))][3_200:-3_200]
        turn = effects.sample_excerpt(trimmed, seconds * SAMPLE_RATE, rng)
        return turn / effects.compute_rms(turn)

    pairs = [rng.choice(len(speakers), 2, replace=False) for _ in range(240)]
    is_same_sex = np.array([speakers[first].sex == speakers[second].sex for first, second in pairs])
    scenarios = {
        "3 s + 3 s": lambda first, second: [sample_turn(first, 3), sample_turn(second, 3)],
        "2 s in the middle of 8 s": lambda first, second: [
            sample_turn(first, 4),
            sample_turn(second, 2),
            sample_turn(first, 4),
        ],
        "3 s of both at once": lambda first, second: [sample_turn(first, 3) + sample_turn(second, 3)],
        "3 s + 3 s of one person, from any two clips": lambda first, _: [
            sample_turn(first, 3),
            sample_turn(first, 3),
        ],
    }
    rows = []
    for name, sample_turns in scenarios.items():
        results = encode_waveforms([np.concatenate(sample_turns(first, second)) for first, second in pairs])
        is_flagged = np.array(
            [isinstance(result, ClipFeatures) and has_multiple_speakers(result) for result in results]
        )
        rows.append((name, f"{is_flagged[is_same_sex].mean():.0%}", f"{is_flagged[~is_same_sex].mean():.0%}"))
    print_table("Flagged as several speakers", ["Recording", "Of one sex", "A woman and a man"], rows)


def load_source_clips(name):
    """Return the rows of a source's index, and their waveforms."""
    rows = read_source_index(get_sources_directory(), name)
    return rows, [load_samples(row["audio_blob"]) for row in rows]


def predict_mos(waveforms):
    return get_measure(encode_waveforms(waveforms), "mos")


@torch.inference_mode()
def predict_teacher_mos(teacher, waveforms):
    return np.array([teacher(torch.from_numpy(samples)[None]).item() for samples in waveforms])


def benchmark_quality():
    clips, waveforms = load_source_clips("test-quality")
    listener_scores = np.array([float(clip["mos"]) for clip in clips])
    predictors = {"`mos`": predict_mos, "Distill-MOS": partial(predict_teacher_mos, load_distill_mos())}
    rows = []
    for name, predict_scores in predictors.items():
        predict_scores(waveforms[:2])  # The first call also initializes the model.
        start_seconds = time.process_time()
        scores = predict_scores(waveforms)
        cpu_seconds = time.process_time() - start_seconds
        correlation = np.corrcoef(scores, listener_scores)[0, 1]
        mean_error = np.abs(scores - listener_scores).mean()
        rows.append((name, f"{correlation:.2f}", f"{mean_error:.2f}", f"{cpu_seconds:.1f}"))
    header = ["Predictor", "r with listeners", "Mean absolute error", "CPU seconds"]
    print_table(f"Perceived quality of {len(clips)} coded clips", header, rows)


def compute_true_overlap(meeting):
    """Return the fraction of a meeting's speech in which the turns of several speakers overlap."""
    end_seconds = max(end for turns in meeting.turns_by_speaker.values() for _, end in turns)
    is_speaking = np.zeros((len(meeting.turns_by_speaker), round(end_seconds * FRAME_RATE)), bool)
    for speaker_index, turns in enumerate(meeting.turns_by_speaker.values()):
        for start, end in turns:
            is_speaking[speaker_index, round(start * FRAME_RATE) : round(end * FRAME_RATE)] = True
    speaker_counts = is_speaking.sum(axis=0)
    return np.mean(speaker_counts[speaker_counts > 0] > 1)


def benchmark_overlap():
    meetings = read_ami(get_sources_directory())
    results = encode_waveforms([load_samples(meeting.path) for meeting in meetings])
    rows = []
    errors = []
    for meeting, result in zip(meetings, results, strict=True):
        true_overlap = compute_true_overlap(meeting)
        # A refused meeting counts as one without overlap.
        overlap = get_measure([result], "overlap")[0] if isinstance(result, ClipFeatures) else 0
        rows.append((meeting.name, len(meeting.turns_by_speaker), f"{true_overlap:.2f}", f"{overlap:.2f}"))
        errors.append(abs(overlap - true_overlap))
    title = f"Overlap in real meetings: mean absolute error {np.mean(errors):.3f}"
    print_table(title, ["Meeting", "Speakers", "Annotated overlap", "`overlap`"], rows)


def benchmark_refusals():
    rows = []
    for source_name, group_column in (("test-emotion", "corpus"), ("test-vocal-events", "label")):
        clips, waveforms = load_source_clips(source_name)
        results_by_group = defaultdict(list)
        for clip, result in zip(clips, encode_waveforms(waveforms), strict=True):
            results_by_group[clip[group_column]].append(result)
        for group, results in results_by_group.items():
            rows.append((group, len(results), len(results) - len(drop_errors(results))))
    print_table("Real voices and vocal events", ["Sound", "Clips", "Refused"], rows)


def add_background(samples, recordings, rng):
    """Add an excerpt of one of `recordings`, 15 dB under the speech."""
    excerpt = effects.sample_excerpt(recordings[rng.integers(len(recordings))], len(samples), rng)
    return effects.add_noise(samples, excerpt, 15)


def add_dropouts(samples, dropout_seconds, period_seconds, rng):
    return samples * ~transmission.create_periodic_mask(len(samples), dropout_seconds, period_seconds, rng)


def benchmark_flags(rng):
    waveforms = load_waveforms("libritts-r")[::3] + load_waveforms("common-voice")[::10]
    music = load_sounds("music")
    noises = load_sounds("noise")
    conditions = {
        "As recorded": lambda samples: samples,
        "Music 15 dB under the speech": lambda samples: add_background(samples, music, rng),
        "Noise 15 dB under the speech": lambda samples: add_background(samples, noises, rng),
        "60 ms zeroed every 300 ms": lambda samples: add_dropouts(samples, 0.06, 0.3, rng),
        "40 ms zeroed every second": lambda samples: add_dropouts(samples, 0.04, 1, rng),
        "Noise gate": lambda samples: (
            transmission.apply_noise_gate(DegradedAudio.from_clean(samples), rng).samples
        ),
    }
    flags = ("with music", "with dropouts", "low quality")
    rows = []
    for name, apply_condition in conditions.items():
        features = drop_errors(encode_waveforms([apply_condition(samples) for samples in waveforms]))
        rules = [QUALITY_RULES[flag] for flag in flags]
        rates = [f"{rule.is_violated(get_measure(features, rule.measure)).mean():.0%}" for rule in rules]
        medians = [
            f"{np.median(get_measure(features, name)):.1f}" for name in ("dropout_percent", "mos", "snr_db")
        ]
        rows.append((name, *rates, *medians))
    header = ["Condition", *(f"Flagged {flag}" for flag in flags), "`dropout_percent`", "`mos`", "`snr_db`"]
    print_table(f"Flags and medians on {len(waveforms)} clips", header, rows)


SECTIONS = {
    "measures": lambda: benchmark_measures(np.random.default_rng(0)),
    "flags": lambda: benchmark_flags(np.random.default_rng(0)),
    "quality": benchmark_quality,
    "overlap": benchmark_overlap,
    "corpora": benchmark_corpora,
    "refusals": benchmark_refusals,
    "sounds": lambda: benchmark_speech_detection(np.random.default_rng(0)),
    "pitch": benchmark_high_pitch,
    "speakers": lambda: benchmark_multi_speaker_detection(np.random.default_rng(0)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    for name in parser.parse_args().sections or SECTIONS:
        SECTIONS[name]()


if __name__ == "__main__":
    main()
