"""Accuracy and cost of speaker detection, diarization and speaker clustering, on held-out speakers.

Usage: python benchmarks/conversations [PART...]
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

from corpus_clustering import benchmark_speaker_clustering
from detection import benchmark_detection
from diarization import benchmark_diarization
from long_recording import benchmark_long_recording
from shared import run_requested_parts

BENCHMARKS = {
    "diarization": benchmark_diarization,
    "detection": benchmark_detection,
    "clustering": benchmark_speaker_clustering,
    "hour": benchmark_long_recording,
}


if __name__ == "__main__":
    run_requested_parts(BENCHMARKS)
