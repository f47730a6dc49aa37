"""The state of one clip from its decoding until all of its windows have been encoded."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from voicelex.audio.constants import FRAME_RATE, MIN_SPEECH_SECONDS, SAMPLE_RATE
from voicelex.diarization.groups import GroupSums
from voicelex.diarization.speakers import GroupSample
from voicelex.encoders.compact.frame_statistics import SPEECH_INDEX
from voicelex.encoders.compact.model import MIN_PEAK
from voicelex.encoders.features import Segments
from voicelex.errors import AudioError


class WindowSpeech(NamedTuple):
    """The rows of `BatchOutputs` that are kept for a window that contains speech."""

    sums: np.ndarray
    summary: np.ndarray
    segments: Segments


@dataclass(slots=True)
class ClipAccumulator:
    """The partial results of one clip, whose windows may be spread over several batches.

    One thread decodes the clip and another adds its results. They never write the same field.

    Attributes:
        name: The clip's name, for error messages.
        sample_count: The number of 16 kHz samples decoded so far.
        window_count: The number of windows that have been sent to the encoder.
        is_decoded: Whether decoding has ended.
        read_error: The error that ended decoding, if any.
        peaks: The peak amplitude of each encoded window.
        speech_windows: The results of the windows that contain speech, by position.
        group_sample: The frame groups from which each speaker's features can be computed, if any were kept.
        external_embeddings: An external encoder's embedding of each window that contains speech, multiplied
            by the window's number of speech frames.
    """

    name: str = "clip"
    sample_count: int = 0
    window_count: int = 0
    is_decoded: bool = False
    read_error: AudioError | None = None
    peaks: list[float] = field(default_factory=list)
    speech_windows: dict[int, WindowSpeech] = field(default_factory=dict)
    group_sample: GroupSample | None = None
    external_embeddings: list[np.ndarray] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        """Whether every window has been decoded and encoded."""
        return self.is_decoded and len(self.peaks) == self.window_count

    @property
    def duration(self) -> float:
        """The decoded duration in seconds."""
        return self.sample_count / SAMPLE_RATE

    @property
    def speech_seconds(self) -> float:
        """The duration of the detected speech."""
        return sum(float(window.sums[SPEECH_INDEX]) for window in self.speech_windows.values()) / FRAME_RATE

    def add_groups(self, position: int, groups: GroupSums) -> None:
        """Add the frame groups of the window at `position` to `group_sample`."""
        if self.group_sample is None:
            self.group_sample = GroupSample()
        self.group_sample.add_window(position, groups)

    def get_failure_reason(self) -> str | None:
        """Return why the completed clip cannot be described, or None if it can."""
        if self.read_error is not None:
            return str(self.read_error)
        if not math.isfinite(sum(self.peaks)):
            return "it holds NaN or infinite samples"
        if max(self.peaks, default=0) < 2 * MIN_PEAK:
            return "it is silent"
        if self.duration < MIN_SPEECH_SECONDS:
            return (
                f"too short: {self.duration:.2f} s, and at least {MIN_SPEECH_SECONDS} s of speech is needed"
            )
        speech_seconds = self.speech_seconds
        if speech_seconds == 0:
            return f"no speech found in {self.duration:.1f} s: it sounds like silence, noise or music"
        if speech_seconds < MIN_SPEECH_SECONDS:
            return f"too little speech: {speech_seconds:.2f} s, and at least {MIN_SPEECH_SECONDS} s is needed"
        return None
