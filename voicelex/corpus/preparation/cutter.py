"""The worker that diarizes a recording, cuts it into clips, measures them and writes those that pass."""

import io
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import soundfile
import soxr

from voicelex.atomic_io import write_atomically
from voicelex.audio.channels import find_distinct_channels
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip, to_clip
from voicelex.audio.windows import mix_to_mono
from voicelex.corpus.annotation.rows import Annotator, Row, to_rounded_list
from voicelex.corpus.annotation.writers import write_json_lines
from voicelex.corpus.preparation.activity import FRAMES_PER_SECOND, detect_sound
from voicelex.corpus.preparation.directory import DatasetDirectory, create_clip_name
from voicelex.corpus.preparation.filters import Reason, Rejection, find_audio_rejection
from voicelex.corpus.preparation.sections import Section, read_sections
from voicelex.corpus.preparation.segmentation import NO_SPEAKER, Segment, plan_segments
from voicelex.corpus.preparation.settings import ClipSettings
from voicelex.description import Description
from voicelex.diarization.conversation import SpeakerTrack, diarize_clip
from voicelex.encoders.base import Device
from voicelex.encoders.features import ClipFeatures
from voicelex.errors import AudioError
from voicelex.manifests.entries import ManifestEntry
from voicelex.runtime.threads import get_worker_count

_CONCURRENT_SECTIONS = 2
_PCM_SCALE = 2**15


class RecordingTask(NamedTuple):
    """A recording to cut, the name of its record, and the first line of that record."""

    entry: ManifestEntry
    recording_id: str
    header: Row


class _Signal(NamedTuple):
    """One channel of a section, or the mix of its channels, at the source's sample rate and at 16 kHz."""

    original: np.ndarray
    resampled: np.ndarray


class _Candidate(NamedTuple):
    """A planned segment of a section. `channel` is None for the mix."""

    segment: Segment
    channel: int | None


@dataclass(frozen=True, eq=False)
class RecordingCutter:
    """Converts a recording to clip files and a record. It implements `executors.Worker`.

    Each line of the record after the header describes a section, with the keys `duration`, `clips`,
    `rejected` and `speakers`. The last maps each speaker index of `clips` to a row for `infer_speakers`.

    Attributes:
        annotator: Describes the clips.
        settings: The limits on their duration and quality.
        directory: The output directory.
        has_named_speakers: Whether the user named the one speaker of each recording that has a name.
        report_seconds: Is called with the duration of each finished section.
    """

    annotator: Annotator
    settings: ClipSettings
    directory: DatasetDirectory
    has_named_speakers: bool
    report_seconds: Callable[[float], None] | None = None

    @property
    def requested_device(self) -> Device:
        """The device that the user requested, or None if each process selects its own default."""
        return self.annotator.engine.requested_device

    def copy_for_device(self, device: Device) -> Self:
        """Return a copy whose encoder runs on `device`."""
        engine = self.annotator.engine.copy_for_device(device)
        return replace(self, annotator=replace(self.annotator, engine=engine))

    def process_chunk(self, task: RecordingTask) -> tuple[str, str | None]:
        """Cut one recording. Return its id, and the error message if it cannot be read."""
        try:
            write_json_lines(self.directory.get_record_path(task.recording_id), self._create_record(task))
        except AudioError as error:
            return task.recording_id, f"{task.entry.clip.name}: {error}."
        return task.recording_id, None

    def _create_record(self, task: RecordingTask) -> Iterator[Row]:
        yield task.header
        clip = to_clip(task.entry.clip)
        is_empty = True
        for section_row in self._cut_sections(task, read_sections(clip)):
            is_empty = False
            yield section_row
            if self.report_seconds:
                self.report_seconds(section_row["duration"])
        if is_empty:
            raise AudioError(f"it ends before {clip.start:g} s" if clip.start else "it is empty: no samples")

    def _cut_sections(self, task: RecordingTask, sections: Iterator[Section]) -> Iterator[Row]:
        """Yield each section's row. On several cores, one's serial steps overlap with another's encoding."""
        cut_section = partial(self._cut_section, task)
        if self.annotator.engine.device.type != "cpu" or get_worker_count() == 1:
            yield from map(cut_section, sections)
            return
        with ThreadPoolExecutor(_CONCURRENT_SECTIONS, thread_name_prefix="voicelex") as executor:
            yield from executor.map(cut_section, sections, buffersize=_CONCURRENT_SECTIONS)

    def _cut_section(self, task: RecordingTask, section: Section) -> Row:
        signals = _extract_signals(section, task.entry.clip.channel)
        is_named = self.has_named_speakers and task.entry.speaker is not None
        candidates = self._plan_candidates(section, signals, speaker_count=1 if is_named else None)
        # The manifest's sex and age can go into a caption only if they describe the recording's one speaker.
        entry = task.entry if is_named else task.entry._replace(columns={})

        clips = []
        rejected = []
        descriptions_by_speaker: dict[int, list[Description]] = {}
        descriptions = self._describe_candidates(candidates, signals)
        for (segment, channel), description in zip(candidates, descriptions, strict=True):
            start = segment.start / FRAMES_PER_SECOND
            end = segment.end / FRAMES_PER_SECOND
            row: Row = {"start": round(section.start + start, 3), "end": round(section.start + end, 3)}
            row["channel"] = channel
            if rejection := self._find_rejection(segment, description):
                rejected.append(row | {"reason": rejection.reason, "value": rejection.value})
                continue
            assert description is not None
            samples = _slice_frames(signals[channel].original, segment, section.sample_rate)
            row |= self._write_clip(task, row["start"], samples, section.sample_rate)
            row["speaker"] = str(segment.speaker)
            row["fields"] = self.annotator.build_result_fields(description, entry)
            clips.append(row)
            descriptions_by_speaker.setdefault(segment.speaker, []).append(description)

        if not candidates:
            times = {"start": round(section.start, 3), "end": round(section.start + section.duration, 3)}
            rejected.append(times | {"channel": task.entry.clip.channel, "reason": Reason.NO_SPEECH})
        speakers = {str(index): _pool_embeddings(group) for index, group in descriptions_by_speaker.items()}
        return {"duration": section.duration, "clips": clips, "rejected": rejected, "speakers": speakers}

    def _plan_candidates(
        self, section: Section, signals: dict[int | None, _Signal], speaker_count: int | None
    ) -> list[_Candidate]:
        """Diarize a section, and return the segments of all its channels in order of time."""
        tracks = self._diarize_signals(signals, speaker_count if len(signals) == 1 else None)
        candidates = []
        for channel in dict.fromkeys(track.channel for track in tracks):
            if channel not in signals:  # Diarization found that the channels do not separate the speakers.
                signals[channel] = _create_signal(section, channel)
            has_sound = detect_sound(signals[channel].resampled)
            speakers = np.full(len(has_sound), NO_SPEAKER)
            for index, track in enumerate(tracks):
                for start, end in track.turns if track.channel == channel else ():
                    speakers[round(start * FRAMES_PER_SECOND) : round(end * FRAMES_PER_SECOND)] = index
            segments = plan_segments(
                has_sound, speakers, self.settings, is_first=section.is_first, is_last=section.is_last
            )
            candidates += [_Candidate(segment, channel) for segment in segments]
        return sorted(candidates, key=lambda candidate: candidate.segment.start)

    def _diarize_signals(
        self, signals: dict[int | None, _Signal], speaker_count: int | None
    ) -> list[SpeakerTrack]:
        """Return the speakers, each with a key of `signals` or None as its channel."""
        channels = list(signals)
        samples = np.array([signal.resampled for signal in signals.values()]).T
        try:
            tracks = diarize_clip(
                self.annotator.engine.pipeline.without_backbone,
                Clip(samples, sample_rate=SAMPLE_RATE),
                speaker_count,
            )
        except AudioError:  # The samples are already decoded, so this means that there is no speech.
            return []
        if len(channels) == 1:
            return [track._replace(channel=channels[0]) for track in tracks]
        return [
            track if track.channel is None else track._replace(channel=channels[track.channel])
            for track in tracks
        ]

    def _describe_candidates(
        self, candidates: list[_Candidate], signals: dict[int | None, _Signal]
    ) -> list[Description | None]:
        """Return the Description of each clip that has speech, and None for the other candidates.

        Segments without a pause are also described, since the cause is often music.
        """
        waveforms = {
            index: _slice_frames(signals[channel].resampled, segment, SAMPLE_RATE)
            for index, (segment, channel) in enumerate(candidates)
            if segment.reason in (None, Reason.NO_PAUSE)
        }
        engine = self.annotator.engine
        results = zip(waveforms, engine.encode(waveforms.values(), sample_rate=SAMPLE_RATE), strict=True)
        features = {index: result for index, result in results if isinstance(result, ClipFeatures)}
        descriptions = engine.describe_features(features.values(), self.annotator.vocabulary)
        return [next(descriptions) if index in features else None for index in range(len(candidates))]

    def _find_rejection(self, segment: Segment, description: Description | None) -> Rejection | None:
        if description is None:
            return Rejection(segment.reason or Reason.NO_SPEECH)
        rejection = find_audio_rejection(description, self.settings)
        if rejection is None and segment.reason:
            return Rejection(segment.reason)
        return rejection

    def _write_clip(self, task: RecordingTask, start: float, samples: np.ndarray, source_rate: int) -> Row:
        """Write a 16-bit WAV file unless it exists, and return its name, sample rate and sample count."""
        sample_rate = int(self.settings.sample_rate or source_rate)
        if sample_rate != source_rate:
            samples = soxr.resample(samples, source_rate, sample_rate)
        # Lossy decoding and resampling can exceed full scale. Attenuating such a clip avoids clipping it.
        peak = max(samples.max() * _PCM_SCALE / (_PCM_SCALE - 1), -samples.min(), 1)
        pcm = np.rint(samples * np.float32(_PCM_SCALE / peak)).astype(np.int16)
        name = create_clip_name(task.entry.clip.name, task.recording_id, start, pcm, sample_rate)
        path = self.directory.get_clip_path(name)
        if not path.exists():
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                file.write(_encode_wav(pcm, sample_rate))
        return {"name": name, "sample_rate": sample_rate, "sample_count": len(pcm)}


def _encode_wav(pcm: np.ndarray, sample_rate: int) -> memoryview:
    """Encode in memory, so that a full disk raises `OSError` instead of an error inside libsndfile."""
    buffer = io.BytesIO()
    soundfile.write(buffer, pcm, sample_rate, format="WAV")
    return buffer.getbuffer()


def _extract_signals(section: Section, channel: int | None) -> dict[int | None, _Signal]:
    """Return `channel` if it is given, or else each distinct channel, or else the mix under the key None."""
    clip = Clip(section.samples, channel=channel, sample_rate=section.sample_rate)
    channels: list[int | None] = list(find_distinct_channels(clip)) or [channel]
    return {channel: _create_signal(section, channel) for channel in channels}


def _create_signal(section: Section, channel: int | None) -> _Signal:
    original = mix_to_mono(section.samples, channel)
    if section.sample_rate == SAMPLE_RATE:
        return _Signal(original, original)
    return _Signal(original, soxr.resample(original, section.sample_rate, SAMPLE_RATE))


def _slice_frames(samples: np.ndarray, segment: Segment, sample_rate: int) -> np.ndarray:
    start = segment.start * sample_rate // FRAMES_PER_SECOND
    length = math.ceil((segment.end - segment.start) * sample_rate / FRAMES_PER_SECOND)
    return samples[start : start + length]


def _pool_embeddings(descriptions: list[Description]) -> Row:
    """Return the speech-weighted mean embedding of one speaker's clips, as a row for `infer_speakers`."""
    speech_seconds = np.array([description.speech_seconds for description in descriptions])
    total = speech_seconds @ np.array([description.embedding for description in descriptions])
    return {
        "embedding": to_rounded_list(total / np.linalg.norm(total)),
        "speech_seconds": float(speech_seconds.sum()),
        "several_speakers": False,
    }
