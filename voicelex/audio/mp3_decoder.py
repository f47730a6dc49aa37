"""Decoding of a short, intact MP3 file in one libsndfile call.

That takes less CPU time than FFmpeg, and releases the GIL once instead of several times for each frame. But
libsndfile stops at the length in the file's Xing header, so it is used only if that header covers the file.
"""

import re

import soundfile

from voicelex.audio.chunks import TimedChunk, validate_format
from voicelex.audio.links import FileSection
from voicelex.audio.sndfile_decoder import create_sound_file

_MAX_VALUES = 2**22  # samples times channels: 47 s of 44.1 kHz stereo
_CHUNK_SAMPLES = 2**16  # fits in the processor's cache during mixing and resampling
_ID3V2_HEADER_BYTES = 10
_ID3V1_BYTES = 128
_FIRST_FRAME_BYTES = 192  # up to the encoder's name
# A frame sync, side information, a Xing header with all four fields, and the name of an encoder whose
# recorded delay both decoders remove, so that they agree on the timeline.
_XING_HEADER = re.compile(
    rb"\xff.{12,37}?(?:Xing|Info)\x00\x00\x00\x0f.{4}(?P<byte_count>.{4}).{104}(?:LAME|Lavc|Lavf)", re.DOTALL
)


def try_decode_mp3(link: FileSection, descriptor: int | None) -> list[TimedChunk] | None:
    """Return all samples of a short, intact MP3 file, or None if `link` needs FFmpeg."""
    if not _has_complete_xing_header(link):
        return None
    try:
        with create_sound_file(link, descriptor) as sound_file:
            if sound_file.frames * sound_file.channels > _MAX_VALUES:
                return None
            sample_rate = validate_format(sound_file.samplerate, sound_file.channels)
            samples = sound_file.read(dtype="float32", always_2d=True)
            if len(samples) != sound_file.frames:
                return None
    except soundfile.LibsndfileError:
        return None
    return [
        TimedChunk(samples[offset : offset + _CHUNK_SAMPLES], sample_rate, offset / sample_rate)
        for offset in range(0, len(samples), _CHUNK_SAMPLES)
    ]


def _has_complete_xing_header(link: FileSection) -> bool:
    """Return whether a Xing header's byte count equals the size of `link` without its ID3 tags."""
    audio_offset = _read_id3v2_size(link)
    match = _XING_HEADER.match(link.read_at(audio_offset, _FIRST_FRAME_BYTES))
    if match is None:
        return False
    return link.size - audio_offset - int.from_bytes(match["byte_count"]) in (0, _ID3V1_BYTES)


def _read_id3v2_size(link: FileSection) -> int:
    header = link.read_at(0, _ID3V2_HEADER_BYTES)
    if not header.startswith(b"ID3"):
        return 0
    body_size = 0
    for byte in header[-4:]:  # seven bits in each byte
        body_size = body_size << 7 | byte
    return _ID3V2_HEADER_BYTES + body_size
