"""Effects of steering Kokoro's voices by a word, on independent measures."""

import numpy as np
from measures import compute_edit_distance, split_words
from rendering import load_stock_voices, render_voice
from shared import load_predictor, print_table

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.training.distillation.phonetics import compute_praat_frames
from voicelex.tts import VoiceSteerer

TRAINING_TEXT = "The old lighthouse keeper walked down to the harbour every morning."
TEST_TEXTS = (
    "She asked whether the train would leave before the evening meal.",
    "A small dog followed the children across the frozen field.",
    "Please bring the green folder back to my office after lunch.",
)
# For each word: the measure that it should change, the expected sign, and the unit of the change.
STEERING_WORDS = {
    "higher": ("pitch", 1, "semitones"),
    "deeper": ("pitch", -1, "semitones"),
    "faster": ("tempo", 1, "% faster"),
    "slower": ("tempo", -1, "% faster"),
    "bright-toned": ("tilt", 1, "dB"),
    "dull-toned": ("tilt", -1, "dB"),
}


def measure_speech(samples, text, recognizer):
    """Measure pitch, tempo and spectral tilt on logarithmic scales, and count recognition errors."""
    power = np.abs(np.fft.rfft(samples)) ** 2
    frequencies_hz = np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE)
    high_band_power = power[(frequencies_hz > 1_000) & (frequencies_hz < 5_000)].sum()
    low_band_power = power[frequencies_hz < 1_000].sum()
    options = {"language": "en", "max_new_tokens": 40, "num_beams": 1}
    transcript = recognizer(samples, generate_kwargs=options)["text"]
    return {
        "pitch": 12 * np.log2(np.nanmedian(compute_praat_frames(samples).pitch_hz)),
        "tempo": -100 * np.log(len(samples)),
        "tilt": 10 * np.log10(high_band_power / low_band_power),
        "error_count": compute_edit_distance(split_words(transcript), split_words(text)),
        "word_count": len(split_words(text)),
    }


def format_word_error_rate(measures):
    return f"{measures['error_count'].sum() / measures['word_count'].sum():.1%}"


def benchmark_steering():
    from transformers import pipeline

    recognizer = pipeline("automatic-speech-recognition", "openai/whisper-base")
    voices = load_stock_voices()
    test_names = list(voices)[1::4]
    test_voices = [voices[name] for name in test_names]
    training_voices = [voice for name, voice in voices.items() if name not in test_names]
    training_audio = [render_voice(voice, TRAINING_TEXT) for voice in training_voices]
    steerer = VoiceSteerer(load_predictor()).fit(training_voices, training_audio)

    def measure_voices(style_vectors):
        """Synthesize one sentence with each voice, and return each measure as an array."""
        results = []
        for index, voice in enumerate(style_vectors):
            text = TEST_TEXTS[index % len(TEST_TEXTS)]
            results.append(measure_speech(load_samples(render_voice(voice, text)), text, recognizer))
        return {name: np.array([result[name] for result in results]) for name in results[0]}

    before = measure_voices(test_voices)
    rows = [("unchanged", "", "", format_word_error_rate(before))]
    for word, (measure_name, expected_sign, unit) in STEERING_WORDS.items():
        after = measure_voices([steerer.steer(voice, word) for voice in test_voices])
        changes = after[measure_name] - before[measure_name]
        correct = f"{(expected_sign * changes > 0).sum()} of {len(test_voices)}"
        rows.append((word, correct, f"{changes.mean():+.1f} {unit}", format_word_error_rate(after)))
    title = f"Steering {len(test_voices)} voices left out of a fit on {len(training_voices)}"
    print_table(title, ["Word", "Right way", "Mean move", "Word error rate"], rows)
