"""Encoders that build test files in memory."""

import io
from fractions import Fraction

import av
import numpy as np
import soundfile

from voicelex.audio.constants import SAMPLE_RATE

CONTAINER_SAMPLE_RATE = 48_000


def create_tone(frequency, seconds, sample_rate=CONTAINER_SAMPLE_RATE):
    """Return a sine wave, whose frequency identifies it after lossy coding."""
    times = np.arange(round(seconds * sample_rate)) / sample_rate
    return (0.3 * np.sin(2 * np.pi * frequency * times)).astype(np.float32)


def measure_frequency(samples, start=0.0, duration=0.2):
    """Return the strongest frequency in Hz, rounded to 100 Hz, of a part of 16 kHz samples. Silence has 0."""
    segment = samples[round(start * SAMPLE_RATE) : round((start + duration) * SAMPLE_RATE)]
    if segment.std() < 0.01:
        return 0
    return round(np.abs(np.fft.rfft(segment)).argmax() * SAMPLE_RATE / len(segment), -2)


def encode_with_sndfile(samples, sample_rate, file_format):
    """Return the bytes of a file in one of libsndfile's formats."""
    file = io.BytesIO()
    soundfile.write(file, samples, sample_rate, format=file_format)
    return file.getvalue()


def encode_with_ffmpeg(file_format, codec, *tracks, retime=None, default_track=None, **options):
    """Return the bytes of a container with one mono stream for each 48 kHz array in `tracks`.

    `retime` maps a packet's time in seconds to the timestamp that is stored, or to None to omit the packet.
    """
    file = io.BytesIO()
    with av.open(file, "w", format=file_format, options=options) as container:
        streams = [container.add_stream(codec, rate=CONTAINER_SAMPLE_RATE, layout="mono") for _ in tracks]
        for stream in streams:
            stream.codec_context.bit_rate = 64_000
        if default_track is not None:
            streams[default_track].disposition = av.stream.Disposition.default
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.rate = CONTAINER_SAMPLE_RATE
            frame.time_base = Fraction(1, CONTAINER_SAMPLE_RATE)
            frame.pts = 0
            packets = [*stream.encode(frame), *stream.encode(None)]
            container.mux(packets if retime is None else list(_retime_packets(packets, retime)))
    return file.getvalue()


def _retime_packets(packets, retime):
    for packet in packets:
        seconds = retime(float(packet.pts * packet.time_base))
        if seconds is not None:
            packet.pts = round(seconds / packet.time_base)
            packet.dts = packet.pts
            yield packet
