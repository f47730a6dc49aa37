"""How well a set of clips selects the clean single-speaker speech of recordings."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from voicelex.corpus.preparation.activity import FRAMES_PER_SECOND, find_runs

MAX_OTHER_SPEAKER_FRAMES = 10  # a clip with more than 0.1 s of a second speaker has several
MAX_MUSIC_FRAMES = 50
# A usable passage is one speaker's clean speech with pauses of up to 2 s, and lasts at least 3 s.
MAX_PAUSE_FRAMES = 200
MIN_PASSAGE_FRAMES = 300


class Span(NamedTuple):
    """A clip or a rejected segment of a recording."""

    source: str
    start: float
    end: float
    channel: int | None
    speaker: str | None = None
    text: str = ""

    @property
    def frames(self):
        return slice(round(self.start * FRAMES_PER_SECOND), round(self.end * FRAMES_PER_SECOND))

    def includes_channel(self, channel):
        return None in (self.channel, channel) or self.channel == channel


class SelectionScore(NamedTuple):
    clip_count: int
    single_speaker_fraction: float
    music_free_fraction: float
    kept_speech_fraction: float
    kept_passage_fraction: float  # the same for the speech in usable passages
    true_speakers: list[str | None]  # each clip's main speaker


def find_passage_frames(clean_mask, blocked_mask):
    """Return the part of one speaker's `clean_mask` that lies in usable passages."""
    passage_mask = np.zeros_like(clean_mask)
    for start, end in find_runs(~blocked_mask):
        indices = start + np.flatnonzero(clean_mask[start:end])
        for passage in np.split(indices, np.flatnonzero(np.diff(indices) > MAX_PAUSE_FRAMES) + 1):
            if len(passage) and passage[-1] - passage[0] >= MIN_PASSAGE_FRAMES:
                passage_mask[passage] = True
    return passage_mask


def build_masks(recording):
    """Return the speech mask of each (speaker, channel), and the music mask."""
    frame_count = round(recording.duration * FRAMES_PER_SECOND) + 2
    speech_masks = {}
    for utterance in recording.utterances:
        mask = speech_masks.setdefault((utterance.speaker, utterance.channel), np.zeros(frame_count, bool))
        mask[utterance.find_speech_frames()] = True
    music_mask = np.zeros(frame_count, bool)
    for start, end in recording.music_spans:
        music_mask[Span("", start, end, None).frames] = True
    return speech_masks, music_mask


def score_selection(recordings, clips):
    """Score those of `clips` that come from `recordings`. Clean speech has no music and no overlap."""
    sources = {str(recording.path) for recording in recordings}
    clips = [clip for clip in clips if clip.source in sources]
    counts = Counter()
    speakers_by_clip = {}
    for recording in recordings:
        speech_masks, music_mask = build_masks(recording)
        recording_clips = [clip for clip in clips if clip.source == str(recording.path)]
        for clip in recording_clips:
            speech_frames = Counter()
            for (speaker, channel), mask in speech_masks.items():
                if clip.includes_channel(channel):
                    speech_frames[speaker] += mask[clip.frames].sum()
            speaker, frame_count = speech_frames.most_common(1)[0]
            speakers_by_clip[clip] = speaker if frame_count else None
            if frame_count and speech_frames.total() - frame_count <= MAX_OTHER_SPEAKER_FRAMES:
                counts["single speaker"] += 1
            if music_mask[clip.frames].sum() <= MAX_MUSIC_FRAMES:
                counts["music free"] += 1

        for key, mask in speech_masks.items():
            other_masks = [
                other
                for other_key, other in speech_masks.items()
                if other_key[1] == key[1] and other_key != key
            ]
            blocked_mask = np.any([music_mask, *other_masks], axis=0)
            clean_mask = mask & ~blocked_mask
            passage_mask = find_passage_frames(clean_mask, blocked_mask)
            kept_mask = np.zeros_like(mask)
            for clip in recording_clips:
                if clip.includes_channel(key[1]):
                    kept_mask[clip.frames] = True
            counts["clean"] += clean_mask.sum()
            counts["clean kept"] += (clean_mask & kept_mask).sum()
            counts["passage"] += passage_mask.sum()
            counts["passage kept"] += (passage_mask & kept_mask).sum()
    return SelectionScore(
        clip_count=len(clips),
        single_speaker_fraction=counts["single speaker"] / len(clips),
        music_free_fraction=counts["music free"] / len(clips),
        kept_speech_fraction=counts["clean kept"] / counts["clean"],
        kept_passage_fraction=counts["passage kept"] / counts["passage"],
        true_speakers=[speakers_by_clip[clip] for clip in clips],
    )
