"""Times every public function and subcommand against a baseline, in interleaved rounds.

Usage: python benchmarks/speed [PART...]
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

import audio_calls
import commands
import cuda_calls
import large_calls
import other_calls
import summary
import tts_calls
from shared import run_requested_parts

BENCHMARKS = {
    "summary": summary.benchmark_summary,
    "large": large_calls.benchmark_large_size,
    "prepare": tts_calls.benchmark_prepare,
    "design": tts_calls.benchmark_design,
    "cuda": cuda_calls.benchmark_cuda,
    "usual_clips": audio_calls.benchmark_typical_clips,
    "inputs": audio_calls.benchmark_single_files,
    "batches": audio_calls.benchmark_batches,
    "tensors": audio_calls.benchmark_tensors,
    "wavlm": audio_calls.benchmark_wavlm,
    "precision": audio_calls.benchmark_precision,
    "other_calls": other_calls.benchmark_other_calls,
    "text": other_calls.benchmark_text_embedding,
    "searching": other_calls.benchmark_search,
    "commands": commands.benchmark_commands,
    "annotation": commands.benchmark_annotation,
}


if __name__ == "__main__":
    run_requested_parts(BENCHMARKS)
