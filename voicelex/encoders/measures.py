"""The names of the acoustic measures, and the terms that are computed without the network."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voicelex.audio.constants import BIN_HZ

VOICE_MEASURE_NAMES = (
    "pitch_hz",  # median fundamental frequency
    "pitch_movement_semitones",  # standard deviation of the pitch, estimated from its quartiles
    "pace_syllables_per_second",  # excluding pauses
    "pauses_percent",  # of the time from the first speech to the last, excluding breaks over 3 s
    "brightness_db",  # power at 1-5 kHz relative to 50-1000 Hz, in voiced frames
    "breathiness_db",  # the negated cepstral peak: nearer 0 is breathier
    "roughness_percent",  # local jitter
    "harmonicity_db",  # harmonics-to-noise ratio
    "voicing_percent",  # of the speech
)
# Encoders from before version 0.3.0 do not predict these recording measures.
QUALITY_MEASURE_NAMES = (
    "mos",  # the predicted mean opinion score of the sound quality, from 1 (bad) to 5 (excellent)
    "dropout_percent",  # of the speech, lost in gaps that interrupt it
)
RECORDING_MEASURE_NAMES = (
    "snr_db",  # power of active speech relative to everything else
    "c50_db",  # clarity: energy in the first 50 ms of the room's impulse response relative to the rest
    "bandwidth_hz",  # the highest frequency that the recording preserves
    "clipping_percent",  # of the samples
    "level_db",  # of the speech, relative to full scale
    "music",  # the probability that music is playing, averaged over time
    "overlap",  # the fraction of the speech in which two speakers overlap
    *QUALITY_MEASURE_NAMES,
)
PAUSE_CONTEXT_FRAMES = 75  # a pause frame has speech within this distance on both sides

_LOW_BAND = slice(round(50 / BIN_HZ), round(1_000 / BIN_HZ))
_HIGH_BAND = slice(round(1_000 / BIN_HZ), round(5_000 / BIN_HZ))
_CEPSTRUM_BAND = slice(round(50 / BIN_HZ), round(3_400 / BIN_HZ))


class TimbreMeasures(nn.Module):
    """Per-frame brightness and breathiness, computed from the power spectrum without trained weights.

    Brightness is 10 log10((P_high + 1) / (P_low + 1)), for the power at 1-5 kHz and at 50-1000 Hz.
    Breathiness is the negated peak of the cepstrum, over the pitch periods of 60 to 550 Hz.
    """

    cepstrum_basis: Tensor  # (frequency bins, pitch periods)

    def __init__(self) -> None:
        super().__init__()
        frequencies_hz = np.arange(_CEPSTRUM_BAND.start, _CEPSTRUM_BAND.stop) * BIN_HZ
        periods_seconds = np.arange(1 / 550, 1 / 60, 1 / 12_000)
        taper = np.hanning(len(frequencies_hz))[:, None]
        basis = np.cos(2 * np.pi * frequencies_hz[:, None] * periods_seconds) * taper
        basis -= taper * basis.sum(axis=0) / taper.sum()  # columns sum to 0, so the level has no effect
        # The scale makes a coefficient the peak-to-trough depth of the harmonic ripple, in dB.
        basis_db = 10 / np.log(10) * 4 * basis / taper.sum()
        self.register_buffer("cepstrum_basis", torch.from_numpy(basis_db).float(), persistent=False)

    def forward(self, power: Tensor) -> tuple[Tensor, Tensor]:
        """Return (batch, frames) brightness and breathiness in dB, from `Spectra.power`."""
        low_power = power[..., _LOW_BAND].sum(-1)
        high_power = power[..., _HIGH_BAND].sum(-1)
        brightness_db = 10 * torch.log10((high_power + 1) / (low_power + 1))
        log_power = (power[..., _CEPSTRUM_BAND] + 1).log()
        cepstrum = log_power.to(self.cepstrum_basis.dtype) @ self.cepstrum_basis
        breathiness_db = -cepstrum.float().amax(-1)
        return brightness_db, breathiness_db


def compute_pause_weights(speech_weights: Tensor) -> Tensor:
    """Return the degree, from 0 to 1, to which each frame is silence with speech on both sides.

    Both `speech_weights` and the result have shape (batch, frames).
    """
    padded = F.pad(speech_weights, (PAUSE_CONTEXT_FRAMES, PAUSE_CONTEXT_FRAMES))
    sliding_maxima = padded.unfold(1, PAUSE_CONTEXT_FRAMES + 1, 1).amax(2)
    speech_before = sliding_maxima[:, :-PAUSE_CONTEXT_FRAMES]
    speech_after = sliding_maxima[:, PAUSE_CONTEXT_FRAMES:]
    return torch.minimum(speech_before, speech_after) - speech_weights
