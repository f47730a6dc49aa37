"""Attenuation of isolated clicks that are far louder than everything else in a window.

The encoder's spectral floor follows the level of the window, so such a click would hide all the speech.
"""

import numpy as np

from voicelex.audio.constants import HOP_LENGTH

_MAX_CLICK_FRAMES = 8  # 160 ms in all, which is less than the shortest speech that can be described
_MIN_CLICK_RATIO = 20  # 26 dB


def attenuate_clicks(samples: np.ndarray) -> np.ndarray:
    """Scale each 20 ms frame whose range exceeds 20 times the ninth largest range down to that range.

    A frame's range is its maximum minus its minimum, so a DC offset has no effect. `samples` is never
    modified, and is returned itself if it has no click.
    """
    frame_starts = np.arange(0, len(samples), HOP_LENGTH)
    if len(frame_starts) <= _MAX_CLICK_FRAMES:
        return samples
    maxima = np.maximum.reduceat(samples, frame_starts)
    ranges = maxima.astype(float) - np.minimum.reduceat(samples, frame_starts)
    reference_range = np.sort(ranges)[-1 - _MAX_CLICK_FRAMES]
    click_frames = np.flatnonzero(ranges > _MIN_CLICK_RATIO * reference_range)
    if reference_range == 0 or not len(click_frames):
        return samples

    dc_offset = np.median(samples)
    attenuated = samples - dc_offset
    for frame in click_frames:
        attenuated[frame * HOP_LENGTH : (frame + 1) * HOP_LENGTH] *= reference_range / ranges[frame]
    return attenuated + dc_offset
