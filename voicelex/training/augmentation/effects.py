"""Audio effects that modify a recording or a voice.

Every effect takes and returns a mono float32 waveform at 16 kHz, of shape (samples,).
"""

import io
from typing import Any

import numpy as np
import soundfile
import soxr
from scipy import fft, ndimage, signal

from voicelex.audio.constants import SAMPLE_RATE

_TELEPHONE_FILTER = signal.butter(4, [300, 3_400], "bandpass", fs=SAMPLE_RATE, output="sos")
_TELEPHONE_SAMPLE_RATE = 8_000
# libsndfile's container format and subtype for each codec.
_CODEC_FORMATS = {"mp3": ("MP3", "MPEG_LAYER_III"), "vorbis": ("OGG", "VORBIS")}


def compute_rms(samples: np.ndarray) -> float:
    """Return the root mean square of `samples`, plus 1e-12 so that it is safe to divide by."""
    return float(np.sqrt(np.mean(np.square(samples)))) + 1e-12


def sample_excerpt(samples: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """Return `length` consecutive samples from a random offset, or loop a waveform that is shorter."""
    if len(samples) < length:
        return np.resize(samples, length)
    start = rng.integers(len(samples) - length + 1)
    return samples[start : start + length]


def add_noise(samples: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Mix in `noise`, which has the length of `samples`, at a signal-to-noise ratio of `snr_db`."""
    noise_gain = compute_rms(samples) / compute_rms(noise) * 10 ** (-snr_db / 20)
    return samples + noise * np.float32(noise_gain)


def add_breath_noise(samples: np.ndarray, snr_db: float, rng: np.random.Generator) -> np.ndarray:
    """Make a voice breathier by mixing in a whispered copy of it, `snr_db` below its own level."""
    return add_noise(samples, convert_to_whisper(samples, rng), snr_db)


def apply_reverb(samples: np.ndarray, impulse_response: np.ndarray) -> np.ndarray:
    """Convolve with a room impulse response, preserving the level and the timing of the direct sound."""
    delay = int(np.abs(impulse_response).argmax())
    end = delay + len(samples)
    reverberant = signal.fftconvolve(samples, impulse_response[:end])[delay:end]
    gain = compute_rms(samples) / compute_rms(reverberant)
    return np.asarray(reverberant * gain, dtype=np.float32)


def apply_equalizer(samples: np.ndarray, frequencies_hz: np.ndarray, gains_db: np.ndarray) -> np.ndarray:
    """Apply a zero-phase filter whose response interpolates `gains_db` between `frequencies_hz`."""
    fft_size = fft.next_fast_len(len(samples), real=True)
    bin_gains_db = np.interp(fft.rfftfreq(fft_size, 1 / SAMPLE_RATE), frequencies_hz, gains_db)
    bin_gains = 10 ** (bin_gains_db / 20).astype(np.float32)
    return fft.irfft(fft.rfft(samples, fft_size) * bin_gains, fft_size)[: len(samples)]


def apply_spectral_tilt(samples: np.ndarray, db_per_octave: float) -> np.ndarray:
    """Tilt the spectrum between 200 Hz and 8 kHz, with unit gain at 500 Hz."""
    frequencies_hz = np.geomspace(200, 8_000, 12)
    return apply_equalizer(samples, frequencies_hz, db_per_octave * np.log2(frequencies_hz / 500))


def resample_round_trip(samples: np.ndarray, sample_rate: float) -> np.ndarray:
    """Resample to `sample_rate` and back, which simulates audio stored at that lower rate."""
    downsampled = soxr.resample(samples, SAMPLE_RATE, sample_rate)
    return np.resize(soxr.resample(downsampled, sample_rate, SAMPLE_RATE), len(samples))


def apply_telephone_band(samples: np.ndarray) -> np.ndarray:
    """Simulate a telephone channel: a 300 to 3,400 Hz band-pass filter and a sample rate of 8 kHz."""
    filtered = signal.sosfilt(_TELEPHONE_FILTER, samples).astype(np.float32)
    return resample_round_trip(filtered, _TELEPHONE_SAMPLE_RATE)


def normalize_for_codec(samples: np.ndarray) -> np.ndarray:
    """Scale the peak to 0.8, which leaves headroom for a codec's overshoot."""
    return samples * np.float32(0.8 / (np.abs(samples).max() + 1e-9))


def apply_codec(samples: np.ndarray, codec: str, compression_level: float) -> np.ndarray:
    """Encode and decode with `codec`, "mp3" or "vorbis", at a `compression_level` from 0 to 1."""
    container, subtype = _CODEC_FORMATS[codec]
    buffer = io.BytesIO()
    soundfile.write(
        buffer, samples, SAMPLE_RATE, subtype, format=container, compression_level=compression_level
    )
    return _decode_buffer(buffer, len(samples))


def apply_opus_codec(samples: np.ndarray, bitrate_kbps: float, *, complexity: int = 10) -> np.ndarray:
    """Encode and decode with Opus. A `complexity` of 0 is over ten times as fast as the default of 10."""
    import av

    buffer = io.BytesIO()
    with av.open(buffer, "w", "ogg") as container:
        options = {"compression_level": str(complexity)}
        stream: Any = container.add_stream("libopus", SAMPLE_RATE, options, layout="mono")
        stream.codec_context.bit_rate = round(1_000 * bitrate_kbps)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), "flt", "mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))  # Flush the encoder.
    return _decode_buffer(buffer, len(samples))


def apply_narrowband_codec(samples: np.ndarray, codec: str, bitrate_kbps: float) -> np.ndarray:
    """Encode and decode at 8 kHz with one of FFmpeg's speech codecs, such as "g723_1"."""
    import av

    encoder: Any = av.CodecContext.create(codec, "w")
    decoder: Any = av.CodecContext.create(codec, "r")
    for context in (encoder, decoder):
        context.sample_rate = _TELEPHONE_SAMPLE_RATE
        context.layout = "mono"
    encoder.format = encoder.codec.audio_formats[0]
    encoder.bit_rate = round(1_000 * bitrate_kbps)

    downsampled = soxr.resample(samples, SAMPLE_RATE, _TELEPHONE_SAMPLE_RATE)
    frame = av.AudioFrame.from_ndarray(downsampled[None], "flt", "mono")
    frame.sample_rate = _TELEPHONE_SAMPLE_RATE
    packets = [*encoder.encode(frame), *encoder.encode(None)]
    decoded = np.concatenate(
        [block.to_ndarray()[0] for packet in packets for block in decoder.decode(packet)]
    )
    upsampled = soxr.resample(decoded.astype(np.float32), _TELEPHONE_SAMPLE_RATE, SAMPLE_RATE)
    return np.resize(upsampled, len(samples)) * np.float32(compute_rms(samples) / compute_rms(upsampled))


def _decode_buffer(buffer: io.BytesIO, length: int) -> np.ndarray:
    """Decode an in-memory audio file, truncated or zero-padded to `length` samples."""
    buffer.seek(0)
    samples, _ = soundfile.read(buffer, length, dtype="float32", fill_value=0)
    return samples


def apply_clipping(
    samples: np.ndarray, percent: float, *, sample_rate: int = SAMPLE_RATE
) -> tuple[np.ndarray, np.ndarray]:
    """Hard-clip the samples of the largest magnitude.

    Args:
        samples: The waveform.
        percent: The percentage of samples to clip.
        sample_rate: The rate at which the clipping happens, a multiple of 16 kHz.

    Returns:
        The clipped waveform at 16 kHz, and a boolean mask of the samples that were clipped.
    """
    upsampled = soxr.resample(samples, SAMPLE_RATE, sample_rate)
    magnitudes = np.abs(upsampled[:: sample_rate // SAMPLE_RATE])
    threshold = np.float32(np.percentile(magnitudes, 100 - percent))
    clipped = soxr.resample(upsampled.clip(-threshold, threshold), sample_rate, SAMPLE_RATE)
    return np.resize(clipped, len(samples)), np.abs(samples) > threshold


def change_speed(samples: np.ndarray, factor: float) -> np.ndarray:
    """Change the playback speed, which multiplies tempo, pitch and formant frequencies by `factor`."""
    return soxr.resample(samples, SAMPLE_RATE * factor, SAMPLE_RATE)


def read_at_positions(samples: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate the waveform at fractional sample `positions`, which plays it at a variable speed."""
    upsampled = soxr.resample(samples, SAMPLE_RATE, 4 * SAMPLE_RATE)
    return np.interp(4 * positions, np.arange(len(upsampled)), upsampled).astype(np.float32)


def change_voice(
    samples: np.ndarray,
    *,
    pitch: float = 1.0,
    formants: float = 1.0,
    pitch_range: float = 1.0,
    tempo: float = 1.0,
    seed: int = 0,
) -> np.ndarray:
    """Scale properties of a voice independently, with Praat's overlap-add resynthesis.

    Args:
        samples: The waveform.
        pitch: The factor for the median pitch.
        formants: The factor for the formant frequencies.
        pitch_range: The factor for deviations from the median pitch. 0 gives a monotone.
        tempo: The factor for the speaking rate. The duration is divided by it.
        seed: The seed of the random generator that Praat uses in unvoiced intervals.
    """
    import parselmouth
    from parselmouth.praat import call, run

    run(f"random_initializeWithSeedUnsafelyButPredictably ({seed:d})")
    sound = parselmouth.Sound(samples.astype(float), SAMPLE_RATE)
    contour = sound.to_pitch_ac(0.01, 60, pitch_ceiling=600)
    median_hz = np.nan_to_num(call(contour, "Get quantile", 0, 0, 0.5, "Hertz"))
    min_hz = np.nan_to_num(call(contour, "Get minimum", 0, 0, "Hertz", "None"))
    # Praat scales the range in Hz, and fails if the minimum of the contour then reaches zero.
    max_pitch_range = max(1, 0.9 * median_hz / max(median_hz - min_hz, 1))
    pitch_range = min(pitch_range, max_pitch_range)
    output = call([sound, contour], "Change gender", formants, median_hz * pitch, pitch_range, 1 / tempo)
    return output.values[0].astype(np.float32)


def convert_to_whisper(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate whispering: shape white noise by the clip's spectral envelope, then cut low frequencies."""
    shaped_noise = apply_spectral_envelope(rng.standard_normal(len(samples), dtype=np.float32), samples)
    whisper = apply_equalizer(shaped_noise, np.array([150, 500, 1_200]), np.array([-25, -10, 0]))
    return whisper * np.float32(compute_rms(samples) / compute_rms(whisper))


def apply_spectral_envelope(
    excitation: np.ndarray, samples: np.ndarray, smoothing_bins: float = 2.5
) -> np.ndarray:
    """Filter the spectrally flat `excitation` by the time-varying envelope of `samples`, of the same length.

    The envelope is the power spectrum, smoothed by a Gaussian of `smoothing_bins` bins of 42 Hz.
    """
    stft_options = {"nperseg": 384, "noverlap": 288}
    _, _, speech_stft = signal.stft(samples, **stft_options)
    _, _, excitation_stft = signal.stft(excitation, **stft_options)
    envelope = np.sqrt(ndimage.gaussian_filter1d(np.abs(speech_stft) ** 2, smoothing_bins, axis=0))
    _, filtered = signal.istft(envelope * excitation_stft, **stft_options)
    return filtered[: len(samples)]
