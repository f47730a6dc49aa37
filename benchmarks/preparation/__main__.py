"""Accuracy and cost of `voicelex prepare`, on held-out calls and on podcasts built from held-out readers.

Usage: python benchmarks/preparation [selection] [transcripts] [cuts] [time] [memory]

The baseline cuts the turns of `describe_conversation` into equal parts of at most 20 s, and keeps those of
at least 3 s.
"""

import csv
import json
import math
import sys
import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

import cost
import material
import numpy as np
import words
from selection import Span, score_selection
from shared import load_predictor, print_table, run_requested_parts
from sklearn.metrics import adjusted_rand_score

from voicelex.corpus import prepare
from voicelex.corpus.preparation.settings import ClipSettings
from voicelex.corpus.preparation.transcription import WhisperTranscriber

ASR_MODEL = "openai/whisper-tiny"
PODCASTS = "Podcasts"
MONO_CALLS = "Calls, mixed to mono"
STEREO_CALLS = "Calls, one side a channel"
HELD_OUT_CALL_COUNT = 9  # the calls in which both speakers are held out, which come first
RECORDING_COUNTS = {PODCASTS: 2, MONO_CALLS: 30, STEREO_CALLS: HELD_OUT_CALL_COUNT}
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
DIRECTORY = Path(TEMPORARY_DIRECTORY.name)


@cache
def create_recordings(name):
    directory = Path(tempfile.mkdtemp(dir=DIRECTORY))
    if name == PODCASTS:
        return material.write_podcasts(directory, RECORDING_COUNTS[name], held_out=True)
    is_stereo = name == STEREO_CALLS
    return material.write_calls(directory, RECORDING_COUNTS[name], is_stereo=is_stereo, held_out=True)


def run_prepare(recordings, **options):
    """Return the clips, the rejected segments and the summary."""
    directory = Path(tempfile.mkdtemp(dir=DIRECTORY))
    paths = [recording.path for recording in recordings]
    summary = prepare(paths, directory, predictor=load_predictor(), **options)
    clips = []
    for row in map(json.loads, (directory / "metadata.jsonl").read_text("utf-8").splitlines()):
        channel = None if row["source_channel"] < 0 else row["source_channel"]
        times = (row["source_start"], row["source_end"])
        clips.append(Span(row["source"], *times, channel, row["speaker"], row.get("text", "")))
    rejected = []
    for row in csv.DictReader((directory / "rejected.csv").read_text("utf-8").splitlines()):
        start = float(row["start"])
        channel = int(row["channel"]) if row["channel"] else None
        rejected.append(Span(row["audio"], start, start + float(row["duration"]), channel))
    return clips, rejected, summary


def cut_turns(recordings):
    """Return the baseline's clips."""
    clips = []
    for recording in recordings:
        for speaker in load_predictor().describe_conversation(recording.path):
            for start, end in speaker.turns:
                if end - start >= ClipSettings.min_seconds:
                    boundaries = np.linspace(
                        start, end, math.ceil((end - start) / ClipSettings.max_seconds) + 1
                    )
                    clips += [
                        Span(str(recording.path), *times, speaker.channel) for times in pairwise(boundaries)
                    ]
    return clips


def format_selection(score):
    fractions = (
        score.single_speaker_fraction,
        score.music_free_fraction,
        score.kept_speech_fraction,
        score.kept_passage_fraction,
    )
    return score.clip_count, *(f"{fraction:.1%}" for fraction in fractions)


def benchmark_selection():
    selection_rows = []
    speaker_rows = []
    for name in (PODCASTS, MONO_CALLS, STEREO_CALLS):
        recordings = create_recordings(name)
        clips, _, summary = run_prepare(recordings, transcripts=False)
        print(f"\n{name}\n{summary}")
        score = score_selection(recordings, clips)
        selection_rows.append((name, "prepare", *format_selection(score)))
        baseline_score = score_selection(recordings, cut_turns(recordings))
        selection_rows.append((name, "baseline", *format_selection(baseline_score)))
        if name == MONO_CALLS:
            subset_score = score_selection(recordings[:HELD_OUT_CALL_COUNT], clips)
            selection_rows.append((f"{name}, both held out", "prepare", *format_selection(subset_score)))
        rand_index = adjusted_rand_score(
            list(map(str, score.true_speakers)), [clip.speaker for clip in clips]
        )
        speaker_rows.append((name, len(set(score.true_speakers) - {None}), summary.speakers, rand_index))
    header = [
        "Recordings",
        "Method",
        "Clips",
        "One speaker",
        "No music",
        "Clean speech kept",
        "Passages kept",
    ]
    print_table("Selection", header, selection_rows)
    print_table("Linking", ["Recordings", "Speakers", "Found", "Adjusted Rand index"], speaker_rows)


def benchmark_transcripts():
    transcriber = WhisperTranscriber(ASR_MODEL, "en", None)
    rows = []
    for name, count in ((PODCASTS, 1), (MONO_CALLS, HELD_OUT_CALL_COUNT)):
        recordings = create_recordings(name)[:count]
        clips, rejected, summary = run_prepare(recordings, asr_model=ASR_MODEL)
        print(f"\n{name}\n{summary}")
        word_count, *rates = words.compare_word_error_rates(
            transcriber, recordings, clips, rejected, DIRECTORY
        )
        rows.append((name, word_count, *(f"{rate:.1%}" for rate in rates)))
    print_table(f"Word error rate of {ASR_MODEL}", ["Recordings", "Words", "prepare", "True segments"], rows)


def benchmark_cuts():
    recording = min(create_recordings(PODCASTS), key=lambda recording: recording.duration)
    word_spans = words.align_words(recording)
    methods = {"prepare": run_prepare([recording], transcripts=False)[0], "baseline": cut_turns([recording])}
    rows = [(name, *words.count_cuts_inside_words(clips, word_spans)) for name, clips in methods.items()]
    print_table("Cuts in one podcast", ["Method", "Inside a word", "All cuts"], rows)


def benchmark_time():
    calls = create_recordings(MONO_CALLS)[:HELD_OUT_CALL_COUNT]
    cost.benchmark_time(create_recordings(PODCASTS)[0], calls, DIRECTORY)


def benchmark_memory():
    cost.benchmark_memory(create_recordings(PODCASTS)[0], DIRECTORY)


BENCHMARKS = {
    "selection": benchmark_selection,
    "transcripts": benchmark_transcripts,
    "cuts": benchmark_cuts,
    "time": benchmark_time,
    "memory": benchmark_memory,
}

if __name__ == "__main__":
    with TEMPORARY_DIRECTORY:
        run_requested_parts(BENCHMARKS)
