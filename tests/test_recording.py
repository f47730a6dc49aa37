"""Recording conditions are measured, and have little effect on the scores of voice words."""

import json

import numpy as np
import pytest
import soundfile
import soxr

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.corpus import annotate, search
from voicelex.corpus.annotation.formats import read_rows
from voicelex.text.lexicon import load_lexicon
from voicelex.training.augmentation import effects, transmission
from voicelex.training.augmentation.music import synthesize_music
from voicelex.training.augmentation.rooms import compute_c50_db, simulate_statistical_room

SAMPLE_RATE = 16_000
VOICE_WORDS = ["breathy", "airy", "creaky", "bright-toned", "deep", "sad", "old", "loud", "whispering"]
# The most reverberant of six simulated rooms.
IMPULSE_RESPONSE = min(
    (simulate_statistical_room(np.random.default_rng(seed)) for seed in range(900, 906)), key=compute_c50_db
)


def add_colored_noise(samples, snr_db):
    white_noise = np.random.default_rng(5).standard_normal(len(samples), np.float32)
    return effects.add_noise(samples, effects.apply_spectral_tilt(white_noise, -2), snr_db)


def add_music(samples):
    return effects.add_noise(samples, synthesize_music(len(samples), np.random.default_rng(5)), 10)


def add_reverb(samples):
    return effects.apply_reverb(samples, IMPULSE_RESPONSE)


def add_dropouts(samples):
    """Zero 60 ms of every 300 ms."""
    return samples * ~transmission.create_periodic_mask(len(samples), 0.06, 0.3, np.random.default_rng(5))


def zero_pauses(samples):
    """Replace every 20 ms frame that is 30 dB under the loudest one with digital silence."""
    frames = samples[: len(samples) // 320 * 320].reshape(-1, 320)
    levels = frames.std(axis=1, keepdims=True)
    return (frames * (levels > levels.max() / 30)).ravel()


def measure_recording(predictor, samples):
    return predictor.describe(samples, sample_rate=SAMPLE_RATE).recording


DEGRADATIONS_BY_WORD = {
    "noisy": lambda samples: add_colored_noise(samples, 8),
    "echoey": add_reverb,
    "distant": add_reverb,
    "telephone": effects.apply_telephone_band,
    "clipped": lambda samples: effects.apply_clipping(samples, 5)[0],
    "music behind": add_music,
}
DAMAGES = {
    "dropouts": add_dropouts,
    "opus": lambda samples: effects.apply_opus_codec(samples, 6),
    "griffin_lim": lambda samples: transmission.resynthesize_phase(samples, 4, np.random.default_rng(5)),
}


@pytest.fixture(scope="module")
def clean_description(predictor):
    return predictor.describe(WOMAN_PATH, ["clean", "studio", "close"])


@pytest.fixture(scope="module", params=["jsonl", "csv", "parquet"])
def annotations_path(request, predictor, woman_samples, man_samples, tmp_path_factory):
    """The annotations of man.wav, noisy-woman.wav and woman.wav, in each file format."""
    clip_directory = tmp_path_factory.mktemp("clips")
    clips = {"woman": woman_samples, "noisy-woman": add_colored_noise(woman_samples, 8), "man": man_samples}
    for name, samples in clips.items():
        soundfile.write(clip_directory / f"{name}.wav", samples / 2, SAMPLE_RATE)
    output_path = tmp_path_factory.mktemp("annotations") / f"rows.{request.param}"
    return annotate(clip_directory, output_path, predictor=predictor).output


def test_recording_of_clean_clip_has_no_degradation(clean_description):
    recording = clean_description.recording
    assert recording.snr_db > 40
    assert recording.c50_db > 28
    assert recording.bandwidth_hz > 7_500
    assert recording.clipping_percent < 0.05
    assert recording.music < 0.1
    assert recording.mos > 3.8
    assert recording.dropout_percent < 0.2


def test_recording_words_score_high_for_clean_clip(clean_description):
    assert min(clean_description.scores.values()) > 0.65


def test_recording_keys_are_attributes(clean_description):
    assert clean_description.recording.snr_db == clean_description.recording["snr_db"]


def test_recording_appears_in_chart_and_dict(clean_description):
    assert json.loads(json.dumps(clean_description.to_dict()))["recording"] == clean_description.recording
    assert "recording: SNR" in repr(clean_description)


def test_recording_is_none_without_audio(predictor, clean_description):
    assert predictor.describe_embeddings(clean_description.embedding)[0].recording is None


@pytest.mark.parametrize("snr_db", [3, 15, 28])
def test_snr_matches_added_noise(predictor, man_samples, snr_db):
    recording = measure_recording(predictor, add_colored_noise(man_samples, snr_db))
    assert recording.snr_db == pytest.approx(snr_db + 1, abs=3)


def test_c50_matches_impulse_response(predictor, woman_samples):
    recording = measure_recording(predictor, add_reverb(woman_samples))
    assert recording.c50_db == pytest.approx(compute_c50_db(IMPULSE_RESPONSE), abs=4)


def test_bandwidth_matches_telephone_band(predictor, woman_samples):
    recording = measure_recording(predictor, effects.apply_telephone_band(woman_samples))
    assert recording.bandwidth_hz == pytest.approx(3_600, abs=400)


def test_bandwidth_matches_nyquist_frequency(predictor, woman_samples):
    recording = measure_recording(predictor, effects.resample_round_trip(woman_samples, 12_000))
    assert recording.bandwidth_hz == pytest.approx(6_000, abs=800)


def test_dropouts_are_reported_as_damage(predictor, woman_samples, man_samples):
    for samples in (woman_samples, man_samples):
        description = predictor.describe(add_dropouts(samples), sample_rate=SAMPLE_RATE)
        assert 4 < description.recording.dropout_percent < 22  # 20% is zeroed, but not every gap counts.
        assert "damaged" in repr(description)


def test_dropout_percent_ignores_digital_silence_between_words(predictor, woman_samples, man_samples):
    for samples in (woman_samples, man_samples):
        assert measure_recording(predictor, zero_pauses(samples)).dropout_percent < 1


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_lowers_mos_and_quality_words(predictor, woman_samples, damage):
    words = ["high quality", "clean", "natural"]
    clips = [woman_samples, DAMAGES[damage](woman_samples)]
    before, after = predictor.describe_batch(clips, words, sample_rate=SAMPLE_RATE)
    assert after.recording.mos < before.recording.mos - 0.5
    for word in words:
        assert after.scores[word] < before.scores[word] - 0.1, word


def test_music_is_detected_15_db_under_speech(predictor, woman_samples):
    music = synthesize_music(len(woman_samples), np.random.default_rng(6))
    assert measure_recording(predictor, effects.add_noise(woman_samples, music, 15)).music > 0.5


def test_level_matches_rms(clean_description, woman_samples):
    rms_db = 20 * np.log10(effects.compute_rms(woman_samples))
    assert clean_description.recording.level_db == pytest.approx(rms_db + 1, abs=1)


def test_level_follows_gain_and_ignores_silence(predictor, clean_description, woman_samples):
    recording = measure_recording(predictor, np.pad(woman_samples, 80_000) / 10)
    assert recording.level_db == pytest.approx(clean_description.recording.level_db - 20, abs=0.2)


@pytest.mark.parametrize(("suffix", "sample_rate"), [("wav", 16_000), ("flac", 48_000), ("mp3", 44_100)])
def test_clipping_is_detected_at_any_rate_gain_and_format(
    predictor, woman_samples, tmp_path, suffix, sample_rate
):
    samples = soxr.resample(woman_samples, SAMPLE_RATE, sample_rate)
    limit = np.percentile(np.abs(samples), 96)
    path = tmp_path / f"clipped.{suffix}"
    soundfile.write(path, samples.clip(-limit, limit) * 0.5 / limit, sample_rate)
    assert 2 < predictor.describe(path).recording.clipping_percent < 8


@pytest.mark.parametrize("word", DEGRADATIONS_BY_WORD)
def test_degradation_changes_only_recording_words(predictor, woman_samples, man_samples, word):
    words = [word, "clean", *VOICE_WORDS]
    for samples in (woman_samples, man_samples):
        clips = [samples, DEGRADATIONS_BY_WORD[word](samples)]
        before, after = predictor.describe_batch(clips, words, sample_rate=SAMPLE_RATE)
        assert before.scores[word] < 0.55
        assert after.scores[word] > 0.8
        assert after.scores["clean"] < before.scores["clean"] - 0.1
        assert np.mean([abs(after.scores[name] - before.scores[name]) for name in VOICE_WORDS]) < 0.08


def test_lexicon_entries_do_not_mix_voice_and_recording_axes():
    recording_axes = {"snr", "c50", "narrowband", "clipping", "music", "mos", "dropouts"}
    for word, entry in load_lexicon().items():
        axes = set(entry.weights)
        assert axes <= recording_axes or axes.isdisjoint(recording_axes), word


def test_scores_separate_whisper_speech_and_shout(predictor, man_samples):
    clips = [
        effects.convert_to_whisper(man_samples, np.random.default_rng(0)),
        man_samples,
        effects.apply_spectral_tilt(effects.change_speed(man_samples, 1.15), 4),
    ]
    whisper, speech, shout = predictor.describe_batch(
        clips, ["whispering", "effort"], sample_rate=SAMPLE_RATE
    )
    assert whisper.scores["whispering"] > 0.9
    assert speech.scores["whispering"] < 0.55
    assert whisper.scores["effort"] < speech.scores["effort"] < shout.scores["effort"]


@pytest.mark.parametrize("pitch_hz", [450, 660, 950])
def test_pitch_is_accurate_for_very_high_voice(predictor, clean_description, woman_samples, pitch_hz):
    pytest.importorskip("parselmouth", reason="change_voice needs Parselmouth")
    factor = pitch_hz / clean_description.measures["pitch_hz"]
    samples = effects.change_voice(woman_samples, pitch=factor, formants=1.15, pitch_range=0.3)
    measures = predictor.describe(samples, sample_rate=SAMPLE_RATE).measures
    assert measures["pitch_hz"] == pytest.approx(pitch_hz, rel=0.05)


def test_overlap_flags_simultaneous_speakers(predictor, woman_samples, man_samples):
    length = min(len(woman_samples), len(man_samples))
    mixture = effects.add_noise(woman_samples[:length], man_samples[:length], 0)
    description = predictor.describe(mixture, sample_rate=SAMPLE_RATE)
    assert description.several_speakers
    assert description.recording.overlap > 0.3
    assert predictor.describe(MAN_PATH).recording.overlap < 0.1


def test_annotate_stores_recording_measures(annotations_path):
    assert [row["recording"]["snr_db"] > 25 for row in read_rows(annotations_path)] == [True, False, True]


def test_search_finds_recording_word(predictor, annotations_path):
    assert search(annotations_path, "noisy", predictor=predictor)[0].audio.endswith("noisy-woman.wav")


def test_search_by_example_ignores_noise(predictor, annotations_path):
    hits = search(annotations_path, like=WOMAN_PATH, predictor=predictor)
    assert hits[1].score > 0.7 > hits[2].score
