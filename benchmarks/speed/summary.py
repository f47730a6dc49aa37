"""The headline CPU figures, in one table that takes a few minutes."""

from functools import partial

import soundfile
from audio_calls import call_for_each
from material import create_output_path, pack_shards, prepare_clips, prepare_recording, run_ecapa_baseline
from shared import load_predictor, print_table, time_interleaved

from voicelex.corpus import annotate

_BASELINE_STRIDE = 4  # ECAPA runs on every fourth clip, and its time is scaled by duration
_SHARD_REPEAT_COUNT = 4  # so that the fixed cost of `annotate` does not dominate


def annotate_source(source):
    annotate(source, create_output_path(".jsonl"), predictor=load_predictor())


def compute_speedups(paths, jobs, rounds=3):
    """Return ECAPA's time over each job's, for jobs that process the 100 clips of `paths`."""
    durations = [soundfile.info(path).duration for path in prepare_clips()]
    baseline_scale = sum(durations) / sum(durations[::_BASELINE_STRIDE])
    baseline = partial(run_ecapa_baseline, paths[::_BASELINE_STRIDE])
    seconds = time_interleaved({"ECAPA": baseline, **jobs}, rounds)
    return {name: baseline_scale * seconds["ECAPA"] / seconds[name] for name in jobs}


def measure_flac_speedups():
    predictor = load_predictor()
    paths = prepare_clips()
    shards = pack_shards(paths * _SHARD_REPEAT_COUNT, shard_count=1)
    speedups = compute_speedups(
        paths,
        {
            "One FLAC clip": partial(call_for_each, predictor.describe, paths),
            "A batch": partial(predictor.describe_batch, paths),
            "A generator": lambda: predictor.describe_batch(iter(paths)),
            "Parquet shards through annotate": partial(annotate_source, shards),
        },
    )
    speedups["Parquet shards through annotate"] *= _SHARD_REPEAT_COUNT
    return speedups


def measure_lossy_speedups(suffix):
    paths = prepare_clips(suffix)
    jobs = {f"A batch of {suffix[1:].upper()}": partial(load_predictor().describe_batch, paths)}
    return compute_speedups(paths, jobs)


def measure_short_clip_speedup():
    paths = [prepare_recording("1s.flac")] * 40
    jobs = {
        "ECAPA": partial(run_ecapa_baseline, paths),
        "describe": partial(call_for_each, load_predictor().describe, paths),
    }
    seconds = time_interleaved(jobs, rounds=3)
    return {"A 1 s clip": seconds["ECAPA"] / seconds["describe"]}


def benchmark_summary():
    speedups = measure_flac_speedups() | measure_short_clip_speedup()
    for suffix in (".mp3", ".m4a"):
        speedups |= measure_lossy_speedups(suffix)
    rows = [(name, f"{speedup:.1f}") for name, speedup in speedups.items()]
    print_table(f"Summary on {load_predictor().device}", ["Input", "Times ECAPA's speed"], rows)
