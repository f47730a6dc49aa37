"""The level-invariant log spectra that are the compact encoder's input.

Each frame has one long analysis window, which resolves harmonics, and two short ones, which resolve time.
Power is expressed in multiples of a floor that follows the clip's level, and compressed as log(1 + power).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voicelex.audio.constants import BIN_HZ, FFT_SIZE, HOP_LENGTH, SAMPLE_RATE

_N_LONG_BANDS = 128
_N_SHORT_BANDS = 40
N_BANDS = _N_LONG_BANDS + 2 * _N_SHORT_BANDS
N_DETAILS = _N_SHORT_BANDS + 3  # the short bands, and the frame's maximum, minimum and RMS

FLOOR_DB = -45.0  # relative to the speech level; it masks dither and most codec noise
_DETAIL_FLOOR_DB = -75.0
# Converts the sum of a frame's two short spectra to their mean, in multiples of the lower floor.
_DETAIL_GAIN = 10 ** ((FLOOR_DB - _DETAIL_FLOOR_DB) / 10) / 2
_MIN_FREQUENCY_HZ = 50.0
_MAX_FREQUENCY_HZ = 7_500.0
# The first long bands are single bins, and the others read only these bins. Using that halves the product.
# Two more could be copied, but the product is faster with a multiple of 8 columns.
_SINGLE_BAND_BINS = slice(2, 58)
_FILTERED_BINS = slice(_SINGLE_BAND_BINS.stop, round(_MAX_FREQUENCY_HZ / BIN_HZ))


class Spectra(NamedTuple):
    """The per-frame features of a batch.

    Attributes:
        bands: Log band powers of shape (batch, frames, N_BANDS), which are 0 in silence.
        details: Cues to the recording conditions, of shape (batch, frames, N_DETAILS): coarse bands with a
            much lower floor, and the waveform's extremes and RMS.
        power: The long windows' power in multiples of the floor, of shape (batch, frames, bins).
        mean_square: The mean square of each frame's samples, of shape (batch, frames).
    """

    bands: Tensor
    details: Tensor
    power: Tensor
    mean_square: Tensor


class Spectrum(nn.Module):
    """The feature extractor. Frame `t` is centered on sample `(t + 0.5) * HOP_LENGTH`."""

    long_taper: Tensor
    short_taper: Tensor
    long_filters: Tensor
    short_filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        long_linear_edges_hz = np.arange(25, 1_501, BIN_HZ)
        short_linear_edges_hz = np.linspace(_MIN_FREQUENCY_HZ, 970, 14)
        long_filters = _create_filterbank(FFT_SIZE, _N_LONG_BANDS, long_linear_edges_hz)
        single_band_count = _SINGLE_BAND_BINS.stop - _SINGLE_BAND_BINS.start
        buffers = {
            "long_taper": torch.hann_window(FFT_SIZE),
            "short_taper": torch.hann_window(HOP_LENGTH) * 2**0.5,  # the same energy as the long taper
            "long_filters": long_filters[_FILTERED_BINS, single_band_count:].contiguous(),
            "short_filters": _create_filterbank(HOP_LENGTH, _N_SHORT_BANDS, short_linear_edges_hz),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, samples: Tensor, frame_mask: Tensor, floor_scale: Tensor | float = 1.0) -> Spectra:
        """Compute the spectra of a batch, each row relative to its own level.

        Args:
            samples: Waveforms with peaks of 1, of shape (batch, frames * HOP_LENGTH).
            frame_mask: A mask of shape (batch, frames). Frames where it is 0 are treated as silence.
            floor_scale: A multiplier of the floor's power, either a scalar or of shape (batch, 1).
        """
        long_power, gains = self.compute_long_power(samples, frame_mask, floor_scale)
        short_bands = _compute_power_spectrogram(samples, self.short_taper) @ self.short_filters
        short_bands = short_bands.unflatten(1, (-1, 2)).flatten(2) * gains  # two short windows per frame
        long_bands = long_power[..., _FILTERED_BINS] @ self.long_filters
        # torch's log1p is ten times as slow as its log.
        bands = torch.cat([long_power[..., _SINGLE_BAND_BINS], long_bands, short_bands], dim=2).add_(1).log()

        detail_bands = (short_bands[..., :_N_SHORT_BANDS] + short_bands[..., _N_SHORT_BANDS:]) * _DETAIL_GAIN
        frames = samples.unflatten(1, (-1, HOP_LENGTH))
        rms = torch.linalg.vector_norm(frames, dim=2) / HOP_LENGTH**0.5
        extremes = torch.stack([frames.amax(2), frames.amin(2)], dim=2).square().square()
        details = torch.cat([detail_bands.add_(1).log() / 4, 4 * extremes, 8 * rms[..., None]], dim=2)
        return Spectra(bands=bands, details=details, power=long_power, mean_square=rms.square())

    def compute_long_power(
        self, samples: Tensor, frame_mask: Tensor, floor_scale: Tensor | float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Return `Spectra.power`, and the (batch, frames, 1) gains that convert to multiples of the floor."""
        power = _compute_power_spectrogram(samples, self.long_taper)
        gains = (frame_mask / (_compute_floor_power(power, frame_mask) * floor_scale))[..., None]
        return power * gains, gains


def _create_filterbank(fft_size: int, band_count: int, linear_edges_hz: np.ndarray) -> Tensor:
    """Create triangular filters of shape (bins, band_count), each of which sums to 1.

    Their edges are `linear_edges_hz`, followed by log-spaced frequencies up to `_MAX_FREQUENCY_HZ`.
    """
    log_edges_hz = np.geomspace(linear_edges_hz[-1], _MAX_FREQUENCY_HZ, band_count + 3 - len(linear_edges_hz))
    filters = create_triangular_filters(fft_size, np.concatenate([linear_edges_hz[:-1], log_edges_hz]))
    return torch.tensor(filters / filters.sum(axis=0), dtype=torch.float32)


def create_triangular_filters(fft_size: int, edges_hz: np.ndarray) -> np.ndarray:
    """Return filters of shape (bins, edges - 2). Filter i rises from edge i to 1 at edge i + 1, and falls."""
    frequencies_hz = np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)
    edge_triples = np.lib.stride_tricks.sliding_window_view(edges_hz, 3)
    return np.column_stack([np.interp(frequencies_hz, edges, [0, 1, 0]) for edges in edge_triples])


def _compute_power_spectrogram(samples: Tensor, taper: Tensor) -> Tensor:
    """Return the power of half-overlapping windows, of shape (batch, windows, bins)."""
    window_length = len(taper)
    padding = window_length // 4
    windows = F.pad(samples, (padding, padding)).unfold(-1, window_length, window_length // 2)
    squared_components = torch.view_as_real(torch.fft.rfft(windows * taper)).square_()
    return squared_components[..., 0] + squared_components[..., 1]


def _compute_floor_power(power: Tensor, frame_mask: Tensor) -> Tensor:
    """Return the power that is `FLOOR_DB` relative to each clip's level, of shape (batch, 1).

    The level is sum(a^2) / sum(a) over frame amplitudes a, so silence does not affect it. DC and rumble below
    `_MIN_FREQUENCY_HZ` are excluded.
    """
    first_bin = round(_MIN_FREQUENCY_HZ / BIN_HZ)
    amplitudes = (power[..., first_bin:].mean(2) + 1e-30).sqrt() * frame_mask
    level = amplitudes.square().sum(1, keepdim=True) / amplitudes.sum(1, keepdim=True).clamp_min(1e-20)
    return (level.square() * 10 ** (FLOOR_DB / 10)).clamp_min(1e-20)
