"""Measures of the recording conditions, and the rules that flag a low-quality recording."""

from collections.abc import Callable
from typing import NamedTuple


class Recording(dict[str, float]):
    """A dict of recording measures whose keys are also attributes, as in `recording.snr_db`."""

    def __getattr__(self, name: str) -> float:
        if name not in self:
            raise AttributeError(f"Recording has no measure {name!r}; expected one of {', '.join(self)}.")
        return self[name]


class QualityRule(NamedTuple):
    """A threshold on one recording measure.

    Attributes:
        measure: The key in `Recording`.
        is_violated: Returns whether a value of the measure is on the degraded side of the threshold.
        criterion: The threshold as text, for reports.
        format_reason: Formats a violating value as text.
    """

    measure: str
    is_violated: Callable[[float], bool]
    criterion: str
    format_reason: Callable[[float], str]


# A model from version 0.2.0 lacks the measures `dropout_percent` and `mos`, so their rules do not apply.
QUALITY_RULES = {
    "with dropouts": QualityRule(
        measure="dropout_percent",
        is_violated=lambda percent: percent >= 2,
        criterion="2% of the speech or more",
        format_reason="damaged: {:.0f}% lost in dropouts".format,
    ),
    "noisy": QualityRule(
        measure="snr_db",
        is_violated=lambda snr_db: snr_db < 15,
        criterion="SNR under 15 dB",
        format_reason="noisy: SNR {:.0f} dB".format,
    ),
    "echoey": QualityRule(
        measure="c50_db",
        is_violated=lambda c50_db: c50_db < 15,
        criterion="C50 under 15 dB",
        format_reason="echoey: C50 {:.0f} dB".format,
    ),
    "narrowband": QualityRule(
        measure="bandwidth_hz",
        is_violated=lambda bandwidth_hz: bandwidth_hz < 6_000,
        criterion="under 6 kHz",
        format_reason="narrowband: nothing above {:.0f} Hz".format,
    ),
    "clipped": QualityRule(
        measure="clipping_percent",
        is_violated=lambda percent: percent >= 0.2,
        criterion="0.2% of samples or more",
        format_reason="{:.1f}% clipped".format,
    ),
    "with music": QualityRule(
        measure="music",
        is_violated=lambda probability: probability > 0.5,
        criterion="more likely than not",
        format_reason="music: chance {:.0%}".format,
    ),
    "low quality": QualityRule(
        measure="mos",
        is_violated=lambda mos: mos < 3,
        criterion="predicted MOS under 3",
        format_reason="low quality: predicted MOS {:.1f} of 5".format,
    ),
}
