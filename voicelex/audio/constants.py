"""The internal sample rate, the frame grid and the limits on audio input."""

SAMPLE_RATE = 16_000  # Hz
HOP_LENGTH = 320  # samples: 20 ms
FFT_SIZE = 640  # samples: 40 ms resolves the harmonics of a low voice
FRAME_RATE = SAMPLE_RATE // HOP_LENGTH  # frames per second
BIN_HZ = SAMPLE_RATE / FFT_SIZE

WINDOW_SAMPLES = 30 * SAMPLE_RATE  # longer audio is read and encoded in windows of this size
MIN_SPEECH_SECONDS = 0.4
MIN_SAMPLE_RATE = 4_000  # Hz
MAX_SAMPLE_RATE = 768_000  # Hz
MAX_CHANNELS = 32

# Recordings above these values are indistinguishable, so reported values are clamped to them.
MAX_SNR_DB = 55.0
MAX_C50_DB = 40.0
MAX_BANDWIDTH_HZ = 8_000.0

_AUDIO_ONLY_SUFFIXES = (
    ".aac .ac3 .adts .aif .aifc .aiff .amr .ape .au .awb .bwf .caf .dts .eac3 .ec3 .flac .m4a .m4b .m4r .mka "
    ".mp2 .mp3 .mpga .oga .ogg .opus .ra .rf64 .snd .sph .spx .tta .voc .w64 .wav .wave .weba .wma .wv .3ga"
)
_VIDEO_SUFFIXES = (
    ".3g2 .3gp .3gpp .asf .avi .f4v .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .qt .rm .ts "
    ".vob .webm .wmv"
)
AUDIO_SUFFIXES = frozenset(_AUDIO_ONLY_SUFFIXES.split() + _VIDEO_SUFFIXES.split())
