"""HarperValleyBank: role-played telephone calls between an agent and a caller, with one file for each side.

A speaker has the same name in both roles.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.audio.windows import load_samples
from voicelex.datasets.labels import LabeledSpeaker
from voicelex.datasets.sources import HELD_OUT_FOLD, SourceRow, read_source_index, split_source_folds

HARPER_VALLEY = "harper-valley"
_ROLES = ("agent", "caller")
_EVENT_TAG = re.compile(r"\[\w+\]")  # such as "[noise]" or "[cough]"
_MIN_CLIP_SECONDS = 2.0
# The most frequent speaker is in 155 calls, and would otherwise dominate the teachers' run time.
_MAX_CLIPS_PER_SPEAKER = 60


class CallSide(NamedTuple):
    """One speaker's recording of a call.

    Attributes:
        speaker: The speaker's name.
        path: The audio file.
        delay_seconds: The time in the call at which the file starts.
        turns: The approximate start and end of each turn, in seconds from the start of the call.
        transcripts: The human transcript of each turn, which may contain event tags such as "[noise]".
    """

    speaker: str
    path: Path
    delay_seconds: float
    turns: tuple[tuple[float, float], ...]
    transcripts: tuple[str, ...] = ()


class Call(NamedTuple):
    """The two sides of a call."""

    agent: CallSide
    caller: CallSide


def read_harper_valley(sources_directory: Path) -> list[Call]:
    """Read the calls of the source "harper-valley". A turn without any transcribed word is omitted."""
    calls = []
    for row in read_source_index(sources_directory, HARPER_VALLEY):
        agent, caller = (_read_call_side(row, role) for role in _ROLES)
        calls.append(Call(agent, caller))
    return calls


def load_aligned_sides(call: Call) -> np.ndarray:
    """Load both sides, each after its delay, as 16 kHz audio of shape (2, samples). Their sum is the call."""
    waveforms = [
        np.pad(load_samples(side.path), (round(side.delay_seconds * SAMPLE_RATE), 0)) for side in call
    ]
    length = max(map(len, waveforms))
    return np.array([np.pad(samples, (0, length - len(samples))) for samples in waveforms])


def collect_call_speakers(calls: Iterable[Call]) -> list[LabeledSpeaker]:
    """Return every speaker of `calls`, with their first turns of at least 2 s as clips."""
    clips_by_speaker: dict[str, list[Clip]] = defaultdict(list)
    for call in calls:
        for side in call:
            clips_by_speaker[side.speaker] += [
                Clip(side.path, start=max(start - side.delay_seconds, 0), duration=end - start)
                for start, end in side.turns
                if end - start >= _MIN_CLIP_SECONDS
            ]
    return [
        LabeledSpeaker(HARPER_VALLEY, name, tuple(clips[:_MAX_CLIPS_PER_SPEAKER]))
        for name, clips in clips_by_speaker.items()
    ]


def select_calls(calls: Sequence[Call], *, held_out_side_count: int) -> list[Call]:
    """Return the calls in which exactly `held_out_side_count` of the two speakers are held out.

    `calls` must be the whole source, because its speakers determine the folds.
    """
    held_out_speakers = split_source_folds(collect_call_speakers(calls))[HELD_OUT_FOLD]
    held_out_names = {speaker.name for speaker in held_out_speakers}
    return [
        call for call in calls if sum(side.speaker in held_out_names for side in call) == held_out_side_count
    ]


def _read_call_side(row: SourceRow, role: str) -> CallSide:
    turns = []
    transcripts = []
    for turn in json.loads(Path(row["turns_blob"]).read_bytes()):
        words = _EVENT_TAG.sub("", turn["human_transcript"]).split()
        if turn["speaker_role"] == role and words:
            turns.append((turn["offset_ms"] / 1_000, (turn["offset_ms"] + turn["duration_ms"]) / 1_000))
            transcripts.append(turn["human_transcript"])
    return CallSide(
        speaker=row[f"{role}_speaker"],
        path=Path(row[f"{role}_blob"]),
        delay_seconds=int(row[f"{role}_delay_ms"]) / 1_000,
        turns=tuple(turns),
        transcripts=tuple(transcripts),
    )
