"""Optimize three parameters of an audio effect with VoiceLoss, and verify the result with Praat.

python examples/train_on_words.py [CLIP]; it needs praat-parselmouth.
"""

import sys
from pathlib import Path

import numpy as np
import parselmouth
import soundfile
import soxr
import torch
from torch.nn import functional as F

from voicelex.tts import VoiceLoss

DEFAULT_CLIP_PATH = Path(__file__).parent / "clips" / "woman.flac"
FFT_SIZE = 1_024


class VoiceEffect(torch.nn.Module):
    """Playback speed, spectral tilt and aspiration noise, each with a trainable setting for every clip."""

    def __init__(self, clips, sample_rate):
        super().__init__()
        self.clips = clips.numpy()
        self.settings = torch.nn.Parameter(torch.zeros(3, len(clips), 1, 1))
        self.window = torch.hann_window(FFT_SIZE)
        self.frequencies_khz = torch.fft.rfftfreq(FFT_SIZE, 1e3 / sample_rate)[:, None]

    def forward(self):
        """Return the processed waveforms, of shape (clips, samples)."""
        speed, tilt, breathiness = self.settings
        spectrogram = self.compute_spectrogram(log_speeds=0.25 * speed)

        # The noise follows the spectral envelope, and is attenuated below 1 kHz.
        power = spectrogram.detach().abs().square()
        envelope = F.avg_pool1d(power.mT, kernel_size=21, stride=1, padding=10).mT.sqrt()
        noise = envelope * torch.randn_like(spectrogram) * self.frequencies_khz.clamp_max(1)
        noise_fraction = (3 * breathiness - 2).sigmoid()
        mixture = (1 - noise_fraction) * spectrogram + noise_fraction * noise

        tilt_gains = (0.3 + self.frequencies_khz) ** tilt
        return torch.istft(mixture * tilt_gains, FFT_SIZE, window=self.window)

    def compute_spectrogram(self, log_speeds):
        """Return the complex (clips, bins, frames) spectrogram of the clips at the given playback speeds.

        Its gradient covers only the scaling of the frequency axis. That of the time axis is too noisy.
        """
        speeds = log_speeds.exp().flatten().tolist()
        waveforms = [
            np.resize(soxr.resample(clip, speed, 1), len(clip))
            for clip, speed in zip(self.clips, speeds, strict=True)
        ]
        spectrogram = torch.stft(
            torch.from_numpy(np.array(waveforms)), FFT_SIZE, window=self.window, return_complex=True
        )
        (magnitude_slope,) = torch.gradient(spectrogram.abs(), spacing=self.frequencies_khz[1].item(), dim=1)
        # This is zero, so it changes only the gradient: d|S| / d(log speed) = -f * d|S| / df.
        speed_offsets = log_speeds - log_speeds.detach()
        return spectrogram - speed_offsets * self.frequencies_khz * magnitude_slope * spectrogram.sgn()


def train_effect(clips, sample_rate, phrase, loss, steps=20):
    """Fit the effect to `phrase`, and return its (clips, samples) output before and after training."""
    torch.manual_seed(0)
    effect = VoiceEffect(clips, sample_rate)
    initial_waveforms = effect().detach()
    optimizer = torch.optim.Adam(effect.parameters(), lr=0.04)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(effect(), None, phrase, sample_rate=sample_rate).backward()
        optimizer.step()
    return initial_waveforms, effect().detach()


def measure_semitones(sound):
    """Return the median pitch of the voiced frames, in semitones above 1 Hz."""
    pitches_hz = sound.to_pitch(pitch_floor=50).selected_array["frequency"]
    return 12 * np.log2(np.median(pitches_hz[pitches_hz > 0]))


def measure_balance_db(sound):
    """Return the energy from 1 to 5 kHz relative to that from 50 Hz to 1 kHz."""
    return sound.to_spectrum().get_band_energy_difference(50, 1_000, 1_000, 5_000)


def measure_harmonicity_db(sound):
    """Return the mean harmonics-to-noise ratio."""
    return parselmouth.praat.call(sound.to_harmonicity(minimum_pitch=50), "Get mean", 0, 0)


def measure_voiced_percent(sound):
    """Return the percentage of frames that have a pitch."""
    return 100 * np.mean(sound.to_pitch(pitch_floor=50).selected_array["frequency"] > 0)


def get_measure_name(measure):
    return measure.__name__.removeprefix("measure_")


# For each phrase, a Praat measurement and the expected sign of its change.
PRAAT_CHECKS = {
    "deeper": (measure_semitones, -1),
    "bright-toned": (measure_balance_db, 1),
    "breathy": (measure_harmonicity_db, -1),
    "whispering": (measure_voiced_percent, -1),
}


def measure_changes(clips, sample_rate, phrase, loss):
    """Return, for each clip, how much training on `phrase` changes its measurement in `PRAAT_CHECKS`."""
    measure, _ = PRAAT_CHECKS[phrase]

    def measure_waveforms(waveforms):
        return np.array([measure(parselmouth.Sound(waveform.numpy(), sample_rate)) for waveform in waveforms])

    initial_waveforms, trained_waveforms = train_effect(clips, sample_rate, phrase, loss)
    return measure_waveforms(trained_waveforms) - measure_waveforms(initial_waveforms)


def main():
    clip_path = sys.argv[1] if len(sys.argv) > 1 else DEFAULT_CLIP_PATH
    channels, sample_rate = soundfile.read(clip_path, dtype="float32", always_2d=True)
    samples = channels[: 4 * sample_rate].mean(axis=1)
    clips = torch.from_numpy(samples)[None]
    loss = VoiceLoss()
    for phrase, (measure, _) in PRAAT_CHECKS.items():
        (change,) = measure_changes(clips, sample_rate, phrase, loss)
        print(f"{phrase}: {get_measure_name(measure)} {change:+.1f}")


if __name__ == "__main__":
    main()
