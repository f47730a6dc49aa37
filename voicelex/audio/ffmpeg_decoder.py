"""Decoding of compressed audio and of the sound tracks of videos with FFmpeg, through PyAV."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import av
import numpy as np

from voicelex.audio.chunks import TimedChunk, validate_format
from voicelex.audio.links import FileSection
from voicelex.audio.source import Clip
from voicelex.errors import AudioError

# Playlists and scripts are not among the formats, and no protocol is allowed, so that a file cannot make
# FFmpeg open another file or a URL. The file itself is read through Python.
_CONTAINER_OPTIONS = {
    "format_whitelist": (
        "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mxf,nistsphere,"
        "ogg,rm,tta,voc,w64,wav,wv"
    ),
    "protocol_whitelist": "none",
}
# Formats that store timestamps. In the others, FFmpeg only estimates them from the packets.
_TIMESTAMPED_FORMATS = frozenset({"asf", "flv", "matroska", "mov", "mpeg", "mpegts", "ogg"})
# Formats whose clock may restart or jump at a splice, so that seeking by timestamp is unreliable.
_DISCONTINUOUS_FORMATS = frozenset({"mpeg", "mpegts"})
_MAX_DISCONTINUOUS_GAP_SECONDS = 60  # in those formats, a longer jump is a splice instead of a gap
_MAX_JITTER_SECONDS = 0.1  # recorders take timestamps from a clock, so they do not match the sample count
_MAX_DRIFT_FRACTION = 0.01  # a larger excess of samples over timestamps means that the timestamps are wrong
_SEEK_PREROLL_SECONDS = 1  # decoded before the requested start, so that the decoder's state has converged
_CHUNK_SAMPLES = 2**16  # frames are merged to this length, because per-frame conversion is slow


class _Timeline:
    """Assigns start times to consecutive frames, so that their sample count follows their timestamps.

    Attributes:
        end: The time after the last frame, in seconds.
    """

    def __init__(self, start: float, first_timestamp: float, max_gap_seconds: float) -> None:
        self.end = start
        self._max_gap_seconds = max_gap_seconds
        self._clock_offset = start - first_timestamp
        self._previous_timestamp = first_timestamp
        self._dropped_seconds = 0.0

    def add_frame(self, timestamp: float | None, duration: float) -> float | None:
        """Return the gap before a frame in seconds, or None if it is dropped to correct clock drift."""
        gap = 0.0
        if timestamp is not None:
            deviation = timestamp + self._clock_offset - self.end
            is_restart = timestamp < self._previous_timestamp - _MAX_JITTER_SECONDS
            self._previous_timestamp = timestamp
            if is_restart or deviation > self._max_gap_seconds:
                self._clock_offset -= deviation
            elif deviation > _MAX_JITTER_SECONDS:
                gap = deviation
            elif deviation < -_MAX_JITTER_SECONDS and self._is_drift(-deviation):
                self._dropped_seconds += duration
                return None
        self.end += gap + duration
        return gap

    def _is_drift(self, excess_seconds: float) -> bool:
        return self._dropped_seconds + excess_seconds < _MAX_DRIFT_FRACTION * self.end


class _FrameBuffer:
    """Merges consecutive frames of one sample format, rate and layout into float32 chunks.

    `av.AudioFifo` does the same, but holds the GIL for so long that two threads decode no faster than one.
    """

    def __init__(self, first_frame: av.AudioFrame, start: float, gap: float) -> None:
        self._sample_rate = validate_format(first_frame.rate, first_frame.layout.nb_channels)
        self._start = start
        self._gap = gap
        self._format = first_frame.format
        self._layout = first_frame.layout
        self._signature = _get_format_signature(first_frame)
        self._sample_bytes = self._format.bytes * (1 if self._format.is_planar else self._layout.nb_channels)
        self._sample_count = 0
        self._frame_planes: list[list[memoryview]] = []
        self.try_append(first_frame)

    def try_append(self, frame: av.AudioFrame) -> bool:
        """Append a frame, or return False if the buffer is full or has another format."""
        if self._sample_count >= _CHUNK_SAMPLES or _get_format_signature(frame) != self._signature:
            return False
        byte_count = frame.samples * self._sample_bytes  # a plane may be padded
        self._frame_planes.append([memoryview(plane)[:byte_count] for plane in frame.planes])
        self._sample_count += frame.samples
        return True

    def to_chunk(self) -> TimedChunk:
        """Return the buffered samples. Most decoders produce planar floats, which are copied only once."""
        parts_by_plane = zip(*self._frame_planes, strict=True)
        samples: np.ndarray
        if self._format.name == "fltp":
            content = bytearray().join(chain.from_iterable(parts_by_plane))
            samples = np.frombuffer(content, np.float32).reshape(self._layout.nb_channels, -1)
        else:
            frame = av.AudioFrame(self._format, self._layout, self._sample_count, align=1)
            frame.rate = self._sample_rate
            for plane, parts in zip(frame.planes, parts_by_plane, strict=True):
                plane.update(b"".join(parts))
            (frame,) = av.AudioResampler("fltp").resample(frame)
            samples = frame.to_ndarray()
        return TimedChunk(samples.T, self._sample_rate, self._start, self._gap)


def _get_format_signature(frame: av.AudioFrame) -> tuple[str, int, int]:
    return frame.format.name, frame.rate, frame.layout.nb_channels


def decode_with_ffmpeg(link: FileSection, clip: Clip) -> Iterator[TimedChunk]:
    """Decode the default audio track, from no later than the clip's start."""
    start = float(clip.start)
    try:
        if start > _SEEK_PREROLL_SECONDS:
            with closing(_decode_container(link, start - _SEEK_PREROLL_SECONDS)) as chunks:
                first_chunk = next(chunks, None)
                if first_chunk is not None and first_chunk.start <= start:
                    yield first_chunk
                    yield from chunks
                    return
        # This is also reached if the seek failed, or passed `start` because of a gap or a coarse index.
        yield from _decode_container(link, 0)
    except (av.FFmpegError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise AudioError(f"the file is corrupt or not audio ({reason})") from error


def _decode_container(link: FileSection, seek_seconds: float) -> Generator[TimedChunk]:
    """Decode from about `seek_seconds` on. Nothing is yielded if the container cannot seek there."""
    link.seek(0)
    with av.open(link, "r", container_options=_CONTAINER_OPTIONS) as container:
        stream = _select_audio_stream(container)
        format_name = container.format.name.partition(",")[0]
        is_discontinuous = format_name in _DISCONTINUOUS_FORMATS
        origin = float((stream.start_time or 0) * (stream.time_base or 0))
        if seek_seconds and (is_discontinuous or not _try_seek(container, origin + seek_seconds)):
            return
        frames = _decode_packets(container, stream)
        if seek_seconds:
            next(frames, None)  # the first frame after a seek may be trimmed without a change of timestamp
        first_frame = next(frames, None)
        if first_frame is None or (seek_seconds and first_frame.time is None):
            return
        first_timestamp = origin if first_frame.time is None else first_frame.time
        timeline = _Timeline(
            first_timestamp - origin if seek_seconds else 0.0,
            first_timestamp,
            _MAX_DISCONTINUOUS_GAP_SECONDS if is_discontinuous else float("inf"),
        )
        yield from _merge_frames(chain([first_frame], frames), timeline, format_name in _TIMESTAMPED_FORMATS)


def _select_audio_stream(container: Any) -> Any:
    """Return the first audio stream that is marked as the default, or else the first one."""
    streams = container.streams.audio
    if not streams:
        raise AudioError("the file has no sound track")
    default_streams = [stream for stream in streams if stream.disposition & av.stream.Disposition.default]
    stream = (default_streams or streams)[0]
    if stream.codec_context is None:
        raise AudioError("the sound track is in a codec that FFmpeg does not read")
    return stream


def _try_seek(container: Any, seconds: float) -> bool:
    try:
        container.seek(int(seconds * av.time_base))
    except av.FFmpegError, OverflowError:
        return False
    return True


def _decode_packets(container: Any, stream: Any) -> Iterator[av.AudioFrame]:
    """Yield the stream's frames, and raise `AudioError` at the end if over about 2% of packets are invalid.

    Tags and concatenation leave a few packets that are not audio in many real files.
    """
    valid_count = 0
    invalid_count = 0
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
            valid_count += 1
        except av.InvalidDataError:
            invalid_count += 1
    if invalid_count > 2 + valid_count // 50:
        packet_count = valid_count + invalid_count
        raise AudioError(
            f"the file is corrupt: {invalid_count} of its {packet_count} packets cannot be decoded"
        )


def _merge_frames(
    frames: Iterator[av.AudioFrame], timeline: _Timeline, has_timestamps: bool
) -> Iterator[TimedChunk]:
    """Merge frames into chunks. A gap or a change of format starts a new chunk."""
    buffer = None
    for frame in frames:
        previous_end = timeline.end
        gap = timeline.add_frame(frame.time if has_timestamps else None, frame.samples / frame.rate)
        if gap is None or (buffer is not None and not gap and buffer.try_append(frame)):
            continue
        if buffer is not None:
            yield buffer.to_chunk()
        buffer = _FrameBuffer(frame, previous_end + gap, gap)
    if buffer is not None:
        yield buffer.to_chunk()
