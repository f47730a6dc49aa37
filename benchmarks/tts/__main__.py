"""Measures voice design, steering and conditioning on Kokoro, and VoiceLoss on real voices.

Usage: python benchmarks/tts [PART...]

KOKORO_VOICES may name a directory of voice packs. Renders are cached in voicelex's cache directory.
"""

import sys
from pathlib import Path

sys.path += [str(Path(__file__).parent.parent), str(Path(__file__).parent.parent.parent / "examples")]

import imitation
import steering
import text_conditioning
import training_loss
import voice_design
from shared import run_requested_parts

BENCHMARKS = {
    "design": voice_design.benchmark_design,
    "steering": steering.benchmark_steering,
    "imitation": imitation.benchmark_imitation,
    "conditioning": text_conditioning.benchmark_conditioning,
    "loss": training_loss.benchmark_loss,
}


if __name__ == "__main__":
    run_requested_parts(BENCHMARKS)
