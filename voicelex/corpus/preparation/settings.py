"""The options that decide which clips `prepare` cuts and keeps. This module imports nothing slow."""

from dataclasses import dataclass
from typing import Literal

type DatasetFormat = Literal["audiofolder", "nemo", "lhotse", "ljspeech"]

DATASET_FORMATS = ("audiofolder", "nemo", "lhotse", "ljspeech")
CPU_ASR_MODEL = "openai/whisper-small"
GPU_ASR_MODEL = "openai/whisper-large-v3-turbo"


@dataclass(frozen=True, kw_only=True)
class ClipSettings:
    """The arguments of `prepare` that have these names, which it documents."""

    min_seconds: float = 3.0
    max_seconds: float = 20.0
    sample_rate: int | None = None
    min_mos: float = 2.0
    max_music: float = 0.25
    max_dropout_percent: float = 2.0
    max_overlap: float = 0.1
    keep: str | None = None
    min_match: float = 0.5
