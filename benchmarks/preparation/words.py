"""Word error rate against Whisper on the true segments, and cuts that fall inside a word."""

import re
from itertools import batched

import numpy as np
import soundfile
import torch
from scipy.sparse.csgraph import connected_components
from selection import Span
from transformers import AutoModelForCTC, AutoProcessor, WhisperTokenizer

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.audio.windows import load_samples

ALIGNMENT_MODEL = "facebook/wav2vec2-base-960h"
ALIGNMENT_FRAME_SECONDS = 0.02
MIN_COMMON_FRAMES = 10  # of speech, for a span to count as containing part of an utterance


def count_word_errors(reference, hypothesis):
    """Return the Levenshtein distance between two lists of words."""
    distances = list(range(len(hypothesis) + 1))
    for row, reference_word in enumerate(reference, 1):
        previous_distances = distances
        distances = [row]
        for column, word in enumerate(hypothesis, 1):
            substitution = previous_distances[column - 1] + (word != reference_word)
            distances.append(min(substitution, previous_distances[column] + 1, distances[-1] + 1))
    return distances[-1]


def normalize_words(tokenizer, texts):
    """Apply Whisper's English normalizer, and count each digit as a word however the digits are grouped."""
    text = re.sub(r"\bone\b", "1", tokenizer.normalize(" ".join(texts)))
    return re.sub(r"(\d)", r" \1 ", text).split()


def contains_speech_of(span, utterance):
    frames = utterance.find_speech_frames()
    common_count = np.count_nonzero((frames >= span.frames.start) & (frames < span.frames.stop))
    return span.includes_channel(utterance.channel) and common_count >= min(MIN_COMMON_FRAMES, len(frames))


def find_comparable_groups(recording, clips, rejected):
    """Yield (clips, utterances) that overlap only each other. A partly rejected utterance excludes its group.

    The reference has no word times, so only such a group has a known transcript. Words that `prepare` loses
    without listing them as rejected count as its errors.
    """
    utterances = sorted(recording.utterances, key=lambda utterance: utterance.start)
    clips = [clip for clip in clips if clip.source == str(recording.path)]
    rejected = [span for span in rejected if span.source == str(recording.path)]
    links = np.zeros((len(clips) + len(utterances),) * 2, bool)
    for index, clip in enumerate(clips):
        links[index, len(clips) :] = [contains_speech_of(clip, utterance) for utterance in utterances]
    _, labels = connected_components(links, directed=False)
    for label in np.unique(labels[: len(clips)]):
        group_clips = [clips[index] for index in np.flatnonzero(labels[: len(clips)] == label)]
        group_utterances = [utterances[index] for index in np.flatnonzero(labels[len(clips) :] == label)]
        if not any(
            contains_speech_of(span, utterance) for span in rejected for utterance in group_utterances
        ):
            yield group_clips, group_utterances


def transcribe_true_segments(transcriber, recording, utterances, directory):
    """Return the transcript of each utterance's time range in the recording, by its start and speaker."""
    paths = {}
    for index, utterance in enumerate(utterances):
        clip = Clip(recording.path, utterance.start, utterance.end - utterance.start, utterance.channel)
        paths[utterance.start, utterance.speaker] = directory / f"segment-{index}.wav"
        soundfile.write(directory / f"segment-{index}.wav", load_samples(clip), SAMPLE_RATE)
    transcripts = {}
    for batch in batched(paths.values(), 8, strict=False):
        transcripts |= transcriber.process_chunk(batch)
    return {key: transcripts[path.stem].text for key, path in paths.items()}


def compare_word_error_rates(transcriber, recordings, clips, rejected, directory):
    """Return the reference word count, the clips' word error rate, and that of the true segments."""
    tokenizer = WhisperTokenizer.from_pretrained(transcriber.model)
    word_count = 0
    clip_errors = 0
    segment_errors = 0
    for recording in recordings:
        groups = list(find_comparable_groups(recording, clips, rejected))
        all_utterances = [utterance for _, utterances in groups for utterance in utterances]
        texts = transcribe_true_segments(transcriber, recording, all_utterances, directory)
        for group_clips, utterances in groups:
            reference = normalize_words(tokenizer, [utterance.text for utterance in utterances])
            clip_words = normalize_words(tokenizer, [clip.text for clip in group_clips])
            segment_texts = [texts[utterance.start, utterance.speaker] for utterance in utterances]
            word_count += len(reference)
            clip_errors += count_word_errors(reference, clip_words)
            # A looping transcript would inflate the baseline, so a group's errors are capped at its length.
            errors = count_word_errors(reference, normalize_words(tokenizer, segment_texts))
            segment_errors += min(errors, len(reference))
    return word_count, clip_errors / word_count, segment_errors / word_count


def align_words(recording):
    """Return each word's span, from its first to its last letter in wav2vec2's output on the clean speech."""
    processor = AutoProcessor.from_pretrained(ALIGNMENT_MODEL)
    model = AutoModelForCTC.from_pretrained(ALIGNMENT_MODEL)
    words = []
    for utterance in recording.utterances:
        with torch.inference_mode():
            inputs = processor(utterance.samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            tokens = model(inputs.input_values).logits[0].argmax(dim=1)
        for word in processor.tokenizer.decode(tokens, output_word_offsets=True).word_offsets:
            start = utterance.start + word["start_offset"] * ALIGNMENT_FRAME_SECONDS
            end = utterance.start + word["end_offset"] * ALIGNMENT_FRAME_SECONDS
            words.append(Span(str(recording.path), start, end, utterance.channel))
    return words


def count_cuts_inside_words(clips, words):
    """Return the number of clip boundaries inside one of a recording's `words`, and the number of all."""
    cuts = [time for clip in clips if clip.source == words[0].source for time in (clip.start, clip.end)]
    return sum(any(word.start < time < word.end for word in words) for time in cuts), len(cuts)
