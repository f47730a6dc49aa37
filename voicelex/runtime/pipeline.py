"""The single code path from audio to `ClipFeatures`, for any number of clips of any length.

    decoding threads -> bounded read-ahead -> batches of similar length -> VoiceModel -> one copy to the host

A clip of one window is complete after that pass. A longer clip's sums are added, and run through the end of
the model again.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from voicelex.audio.constants import FRAME_RATE, WINDOW_SAMPLES
from voicelex.audio.source import Audio
from voicelex.audio.validation import is_number_in_range
from voicelex.checkpoint.format import compute_fingerprint
from voicelex.diarization.detection import compute_min_split_margin
from voicelex.diarization.groups import GroupSums
from voicelex.diarization.segments import count_segments
from voicelex.diarization.speakers import compute_speaker_features
from voicelex.encoders.backbone_config import BackboneConfig
from voicelex.encoders.base import SpeakerEncoder
from voicelex.encoders.compact.frame_statistics import SPEECH_INDEX, contains_speech
from voicelex.encoders.compact.model import EMBEDDING_DIM, GROUP_SAMPLES, CompactEncoder
from voicelex.encoders.compact.network import POOLED_DIM
from voicelex.encoders.compact.precision import Precision, validate_precision
from voicelex.encoders.external import ExternalEncoderAdapter
from voicelex.encoders.features import ClipFeatures, ClipPrediction, Segments
from voicelex.encoders.measures import RECORDING_MEASURE_NAMES, VOICE_MEASURE_NAMES
from voicelex.errors import AudioError, VoicelexError
from voicelex.heads.base import Head
from voicelex.runtime import threads
from voicelex.runtime.accumulator import ClipAccumulator, WindowSpeech
from voicelex.runtime.batching import Window
from voicelex.runtime.execution import BatchOutputs, BatchRunner
from voicelex.runtime.reading import ClipReader

_MAX_BATCH_SECONDS = 36_000
_FEATURE_DIMS = (EMBEDDING_DIM, POOLED_DIM, len(VOICE_MEASURE_NAMES), len(RECORDING_MEASURE_NAMES))
# The leading columns of `BatchOutputs.summaries`. The backbone's statistics and the prediction follow them.
_EMBEDDING, _POOLED, _MEASURES, _RECORDING = (
    slice(start, end) for start, end in pairwise(accumulate(_FEATURE_DIMS, initial=0))
)


class _EncodedWindow(NamedTuple):
    """A window's results. `groups` is None unless they may be needed to separate the clip's speakers."""

    window: Window
    peak: float
    speech: WindowSpeech | None = None
    groups: GroupSums | None = None


class EncoderPipeline:
    """Encodes audio inputs to `ClipFeatures`.

    Args:
        encoder: The compact encoder, which always detects and measures the speech.
        external_encoder: An encoder whose embedding replaces the compact encoder's.
        precision: The arithmetic of the compact encoder and the backbone.
        head: A head to run in the same pass, for `ClipFeatures.prediction`. It is unused with an external
            encoder, whose embeddings are computed afterward.
        max_batch_seconds: The largest padded duration of a batch. None selects the device's default.
        backbone: The large model's backbone. Its weights are loaded at first use, and are never pickled.
    """

    def __init__(
        self,
        encoder: CompactEncoder,
        external_encoder: SpeakerEncoder | None = None,
        precision: Precision = "auto",
        head: Head | None = None,
        max_batch_seconds: float | None = None,
        backbone: BackboneConfig | None = None,
    ) -> None:
        validate_precision(precision)
        if max_batch_seconds is not None and not is_number_in_range(max_batch_seconds, 1, _MAX_BATCH_SECONDS):
            raise VoicelexError(
                f"max_batch_seconds is {max_batch_seconds!r}; expected None, or 1 to {_MAX_BATCH_SECONDS}."
            )
        threads.register_fork_handler()
        self.encoder = encoder
        self.external_encoder = external_encoder
        self.precision = precision
        self.head = head if external_encoder is None else None
        self.max_batch_seconds = max_batch_seconds
        self.backbone = backbone
        self._external_adapter = (
            None if external_encoder is None else ExternalEncoderAdapter(external_encoder)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # The constructor runs again, so that another machine selects its own fastest arithmetic.
        arguments = (
            self.encoder,
            self.external_encoder,
            self.precision,
            self.head,
            self.max_batch_seconds,
            self.backbone,
        )
        return type(self), arguments

    @cached_property
    def fingerprint(self) -> str:
        """A hash that identifies the encoder of the embeddings."""
        if self._external_adapter is not None:
            return self._external_adapter.fingerprint
        return self.encoder.legacy_fingerprint or compute_fingerprint(self.encoder.to_tensors())

    @property
    def without_backbone(self) -> EncoderPipeline:
        """A pipeline for the results that need no backbone, such as embeddings and speaker turns."""
        return self if self.backbone is None else self._compact_pipeline

    @property
    def is_thread_safe(self) -> bool:
        """Whether worker threads may encode. An external encoder is user code, which may not allow that."""
        return self.external_encoder is None

    def encode_clips(
        self, clips: Iterable[Audio], *, sample_rate: int | None = None, channel: int | None = None
    ) -> Iterator[ClipFeatures | AudioError]:
        """Yield each clip's features in order, or its `AudioError` if it is unreadable or lacks speech.

        Args:
            clips: Any audio inputs. A generator may reuse one file or buffer for every clip.
            sample_rate: The sample rate in Hz of arrays that specify none.
            channel: The channel to read from clips that specify none. None mixes all channels.
        """
        device = self.encoder.device
        with threads.WorkerPool(device) as pool:
            reader = ClipReader(pool, device, sample_rate=sample_rate, channel=channel)
            pending_clips = reader.accumulators
            for results in self._runner.map_windows(self._extract_window, reader.read_clips(clips), pool):
                for result in results:
                    self._accumulate_window(result)
                while pending_clips and pending_clips[0].is_complete:
                    yield self._finalize_clip(pending_clips.popleft())
        yield from map(self._finalize_clip, pending_clips)

    def encode_clips_or_raise(
        self, clips: Iterable[Audio], *, sample_rate: int | None = None, channel: int | None = None
    ) -> Iterator[ClipFeatures]:
        """Yield features as `encode_clips` does, but raise the first `AudioError`, with its clip's index."""
        is_single_clip = isinstance(clips, list) and len(clips) == 1
        for index, result in enumerate(self.encode_clips(clips, sample_rate=sample_rate, channel=channel)):
            if not isinstance(result, AudioError):
                yield result
            elif is_single_clip:
                raise result
            else:
                raise AudioError(f"clip {index}, {result}")

    def map_group_sums[Result](
        self, function: Callable[[np.ndarray, GroupSums], Result], windows: Iterable[np.ndarray]
    ) -> list[Result]:
        """Encode non-empty 16 kHz windows, and return `function(samples, group sums)` of each, in order."""

        def convert_window(window: Window, outputs: BatchOutputs, row: int) -> tuple[int, Result]:
            return window.position, function(window.samples, _copy_group_sums(window, outputs, row))

        numbered_windows = (Window(samples, position, None) for position, samples in enumerate(windows))
        results: dict[int, Result] = {}
        with threads.WorkerPool(self.encoder.device) as pool:
            for batch_results in self._runner.map_windows(convert_window, numbered_windows, pool):
                results.update(batch_results)
        return [results[position] for position in sorted(results)]

    def finalize_sums(self, frame_sums: np.ndarray, moments: np.ndarray, duration: float) -> ClipFeatures:
        """Return the features of `duration` seconds of audio, from the sums over its frame groups."""
        summary = self._runner.summarize_sums(frame_sums, moments)
        return self._create_features(summary, float(frame_sums[SPEECH_INDEX]) / FRAME_RATE, duration)

    @cached_property
    def _runner(self) -> BatchRunner:
        return BatchRunner(self.encoder, self.backbone, self.head, self.precision, self.max_batch_seconds)

    @cached_property
    def _compact_pipeline(self) -> EncoderPipeline:
        return EncoderPipeline(
            self.encoder, self.external_encoder, self.precision, max_batch_seconds=self.max_batch_seconds
        )

    def _extract_window(self, window: Window, outputs: BatchOutputs, row: int) -> _EncodedWindow:
        """Copy what a window's clip needs out of the batch's outputs."""
        peak = outputs.peaks.item(row)
        sums = outputs.sums[row]
        if not contains_speech(sums):
            return _EncodedWindow(window, peak)
        sample_count = len(window.samples)
        segment_count = count_segments(sample_count)
        split_margin = outputs.split_margins.item(row)
        segments = Segments(
            embeddings=outputs.segment_embeddings[row, :segment_count].view(np.float16).copy(),
            speech_seconds=outputs.segment_seconds[row, :segment_count].copy(),
            thresholds=self.encoder.similarity_thresholds,
            split_margin=split_margin,
        )
        speech = WindowSpeech(sums.copy(), outputs.summaries[row].copy(), segments)
        may_have_other_windows = window.position > 0 or sample_count >= WINDOW_SAMPLES
        if self._external_adapter is None and (split_margin < 0 or may_have_other_windows):
            return _EncodedWindow(window, peak, speech, _copy_group_sums(window, outputs, row))
        return _EncodedWindow(window, peak, speech)

    def _accumulate_window(self, result: _EncodedWindow) -> None:
        window = result.window
        clip: ClipAccumulator = window.clip
        clip.peaks.append(result.peak)
        if result.speech is None:
            return
        clip.speech_windows[window.position] = result.speech
        if result.groups is not None:
            clip.add_groups(window.position, result.groups)
        if self._external_adapter is not None:
            embedding = self._external_adapter.embed_window(torch.as_tensor(window.samples))
            clip.external_embeddings.append(embedding * result.speech.sums[SPEECH_INDEX])

    def _finalize_clip(self, clip: ClipAccumulator) -> ClipFeatures | AudioError:
        if reason := clip.get_failure_reason():
            return AudioError(f"{clip.name}: {reason}.")
        windows = [clip.speech_windows[position] for position in sorted(clip.speech_windows)]
        if len(windows) == 1:
            summary = windows[0].summary
            segments = windows[0].segments
        else:
            sums = np.sum([window.sums for window in windows], axis=0)
            summary = self._runner.summarize_sums(sums[:-POOLED_DIM], sums[-POOLED_DIM:])
            segments = Segments.concatenate([window.segments for window in windows])
            segments = segments._replace(split_margin=compute_min_split_margin(segments))

        speakers: tuple[ClipFeatures, ...] = ()
        if clip.group_sample is not None and compute_min_split_margin(segments) < 0:
            speakers = compute_speaker_features(self, clip.group_sample)
        features = self._create_features(summary, clip.speech_seconds, clip.duration, segments, speakers)
        if self._external_adapter is None:
            return features
        return self._external_adapter.replace_embedding(features, clip.external_embeddings)

    def _create_features(
        self,
        summary: np.ndarray,
        speech_seconds: float,
        duration: float,
        segments: Segments | None = None,
        speakers: tuple[ClipFeatures, ...] = (),
    ) -> ClipFeatures:
        prediction_start = _RECORDING.stop + self._runner.backbone_statistics_dim
        return ClipFeatures(
            embedding=summary[_EMBEDDING],
            pooled=summary[_POOLED],
            measures=summary[_MEASURES],
            recording=summary[_RECORDING],
            speech_seconds=speech_seconds,
            duration=duration,
            segments=segments,
            speakers=speakers,
            prediction=ClipPrediction(self.head.fingerprint, summary[prediction_start:])
            if self.head
            else None,
            backbone_statistics=summary[_RECORDING.stop : prediction_start],
        )


def _copy_group_sums(window: Window, outputs: BatchOutputs, row: int) -> GroupSums:
    """Return the sums of a window's own frame groups, without those of the padding."""
    groups = slice(1, 1 + math.ceil(len(window.samples) / GROUP_SAMPLES))
    return GroupSums(outputs.group_frame_sums[row, groups].copy(), outputs.group_moments[row, groups].copy())
