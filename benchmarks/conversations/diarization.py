"""Speaker counts and diarization error rates of `describe_conversation`, beside `several_speakers`."""

import numpy as np
from detection import detect_speakers
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate
from recordings import load_held_out_calls, load_meetings, sample_speakers, synthesize_conversation
from shared import load_held_out_speakers, load_predictor, print_table

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.errors import AudioError

COLLAR_SECONDS = 0.5  # 0.25 s on each side of a true boundary is not scored
ERROR_COMPONENTS = ("confusion", "missed detection", "false alarm")


def create_annotation(speaker_turns):
    annotation = Annotation()
    for speaker_index, turns in enumerate(speaker_turns):
        for start, end in turns:
            annotation[Segment(start, end), speaker_index] = speaker_index
    return annotation


def find_speaker_turns(recording):
    try:
        speakers = load_predictor().describe_conversation((recording.samples, SAMPLE_RATE))
    except AudioError:
        return []
    return [speaker.turns for speaker in speakers]


def compute_error_rates(recordings, predictions):
    """Return the diarization error rate, followed by its `ERROR_COMPONENTS`. Overlapped speech is scored."""
    metric = DiarizationErrorRate(collar=COLLAR_SECONDS)
    for recording, speaker_turns in zip(recordings, predictions, strict=True):
        extent = Timeline([Segment(0, len(recording.samples) / SAMPLE_RATE)])
        metric(create_annotation(recording.speaker_turns), create_annotation(speaker_turns), uem=extent)
    return [abs(metric), *(metric[name] / metric["total"] for name in ERROR_COMPONENTS)]


def evaluate_recordings(recordings):
    predictions = [find_speaker_turns(recording) for recording in recordings]
    predicted_counts = np.array([len(speaker_turns) for speaker_turns in predictions])
    true_counts = np.array([len(recording.speaker_turns) for recording in recordings])
    is_flagged = detect_speakers([(recording.samples, SAMPLE_RATE) for recording in recordings])
    error_rate, confusion, missed, false_alarm = compute_error_rates(recordings, predictions)
    one_speaker_predictions = [
        [[turn for turns in speaker_turns for turn in turns]] for speaker_turns in predictions
    ]
    return {
        "`several_speakers` set, if there are several": is_flagged[true_counts > 1].mean(),
        "`several_speakers` agrees with the count": (is_flagged == (predicted_counts > 1)).mean(),
        "Count right": (predicted_counts == true_counts).mean(),
        "Count too high": (predicted_counts > true_counts).mean(),
        "Diarization error rate": error_rate,
        "Part from the wrong speaker": confusion,
        "Part from missed speech": missed,
        "Part from false speech": false_alarm,
        "Baseline error rate, with one speaker": compute_error_rates(recordings, one_speaker_predictions)[0],
    }


def synthesize_conversations(count, speaker_counts, round_count):
    rng = np.random.default_rng(0)
    speakers = load_held_out_speakers("dev-other")
    return [
        synthesize_conversation(sample_speakers(speakers, rng.choice(speaker_counts), rng), round_count, rng)
        for _ in range(count)
    ]


def benchmark_diarization():
    test_sets = {
        "calls": load_held_out_calls(),
        "meetings": load_meetings(),
        "short synthetic": synthesize_conversations(50, [2, 2, 3, 4], round_count=3),
        "2-minute synthetic": synthesize_conversations(12, [2], round_count=16),
    }
    results = [evaluate_recordings(recordings) for recordings in test_sets.values()]
    rows = [(name, *(f"{metrics[name]:.1%}" for metrics in results)) for name in results[0]]
    header = ["Measure", *(f"{len(recordings)} {name}" for name, recordings in test_sets.items())]
    print_table("Diarization", header, rows)
