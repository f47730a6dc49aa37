"""Emotion words against listeners' votes and acted emotion, and the emotions that captions name.

Usage: VOICELEX_DATA=DATA VOICELEX_SOURCES=SOURCES python benchmarks/emotions.py CACHE

CACHE is the directory that stores the backbone's statistics, as for `voicelex train --shipped`.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import rankdata
from shared import (
    DATA_DIRECTORY,
    get_sources_directory,
    load_components,
    print_table,
)
from sklearn.metrics import roc_auc_score

from voicelex.captions.attributes import select_caption_attributes
from voicelex.datasets.bundle import read_data_bundle
from voicelex.datasets.corpora.voicenet import (
    VOICENET_EMOTIONS,
    get_model_score_label,
    get_vote_label,
)
from voicelex.datasets.examples import Examples
from voicelex.datasets.head_datasets import read_head_datasets
from voicelex.datasets.sources import read_source_dataset
from voicelex.evaluation.clip_scores import ClipScores, create_scorer, score_speakers
from voicelex.evaluation.metrics import bootstrap_metric, compute_correlations
from voicelex.manifests.tables import read_table_rows
from voicelex.model import load_model
from voicelex.training.augmentation.loading import load_training_augmenter
from voicelex.training.encoding import encode_dataset
from voicelex.training.heads.affect import AFFECT_AXES, fit_fold_heads
from voicelex.training.release.backbone_features import (
    LARGE_BACKBONE,
    BackboneCache,
    attach_backbone_datasets,
)
from voicelex.training.release.features import encode_head_datasets
from voicelex.training.release.large_head import AFFECT_INPUTS

ADJECTIVES = list(VOICENET_EMOTIONS.values())
NOUN_PROMPTS = [f"The speaker expresses or conveys {name.replace('_', ' ')}." for name in VOICENET_EMOTIONS]
# For each acted emotion: its own word, then words that depend on the axes learned from VoiceNet.
ACTED_WORDS = {
    "angry": ["angry", "impatient", "contemptuous", "annoyed"],
    "happy": ["happy", "elated", "ecstatic", "amused", "thrilled"],
    "sad": ["sad", "disappointed", "helpless", "discouraged"],
    "fearful": ["fearful", "distressed", "desperate"],
}


def remove_affect_axes(head):
    """Return `head` as it was before `add_affect_axes`, so that words use their earlier lexicon entries."""
    count = len(AFFECT_AXES)
    return replace(
        head,
        axis_records=head.axis_records[:-count],
        composite_axes=(),
        probes=head.probes[:-1],
        reference_outputs=head.reference_outputs[:, :-count],
        output_covariances=head.output_covariances[:, :-count, :-count],
    )


def load_acted_speakers(held_out):
    """Return, by corpus, encoded speakers and the acted emotion of each of their clips' paths."""
    sources = read_source_dataset(get_sources_directory(), "test-emotion", lambda row: {row["label"]: 1})
    emotions = {
        sources.speakers_by_key[label.corpus, label.speaker].clips[label.clip_index]: label.axis
        for label in sources.labels
    }
    for corpus in ("crema-d", "emo-db"):
        for _, row in read_table_rows(DATA_DIRECTORY / corpus / "clips.tsv", ["audio"]):
            emotions[DATA_DIRECTORY / corpus / row["audio"]] = row["acted"]

    pipeline = load_components().pipeline
    source_speakers = encode_dataset(pipeline, sources)[0].speakers
    speakers_by_corpus = {
        "CREMA-D": select_corpus(held_out, "crema-d"),
        "EMO-DB": select_corpus(held_out, "emo-db"),
        "URDU": [speaker for speaker in source_speakers if speaker.site == "urdu"],
        "ASED": [speaker for speaker in source_speakers if speaker.site == "ased"],
    }
    return speakers_by_corpus, emotions


def select_corpus(dataset, corpus):
    return [speaker for speaker in dataset.speakers if speaker.corpus == corpus]


def get_clip_paths(speakers):
    """Return the path of each encoded clip, in the order of `score_speakers`."""
    return [speaker.clips[clip_index] for speaker in speakers for clip_index in speaker.clip_features]


def format_mean_rho(scores, votes, speakers):
    """Return the mean Spearman correlation of two (clips, emotions) arrays, and its bootstrap interval."""
    is_missing = np.isnan(scores) | np.isnan(votes)
    score_ranks = rankdata(np.where(is_missing, np.nan, scores), axis=0, nan_policy="omit")
    vote_ranks = rankdata(np.where(is_missing, np.nan, votes), axis=0, nan_policy="omit")
    value, low, high = bootstrap_metric(
        lambda counts: compute_correlations(score_ranks, vote_ranks, counts[:, None]).mean(), speakers
    )
    return f"{value:.3f}", f"{low:.3f} to {high:.3f}"


def evaluate_found_speech(size, base_head, folds, voicenet):
    """Print the correlation with VoiceNet's votes, each clip scored by a head fitted without its speaker."""
    words = [*ADJECTIVES, *NOUN_PROMPTS]
    fold_scores = []
    speakers = []
    for head, fold_speakers in folds:
        fold_scores.append(score_speakers(create_scorer(head), fold_speakers, words))
        speakers += fold_speakers
    clip_scores = ClipScores.concatenate(fold_scores)
    base_scores = score_speakers(create_scorer(base_head), speakers, ADJECTIVES).scores

    def get_labels(get_label_name):
        label_matrix = voicenet.pivot_labels([get_label_name(word) for word in ADJECTIVES])
        return label_matrix.get_clip_means(clip_scores.label_keys)

    votes = get_labels(get_vote_label)
    pitches = np.tile(clip_scores.outputs["pitch_hz"][:, None], len(ADJECTIVES))
    scores_by_name = {
        "Adjectives": np.column_stack([clip_scores.scores[word] for word in ADJECTIVES]),
        "Noun prompts": np.column_stack([clip_scores.scores[prompt] for prompt in NOUN_PROMPTS]),
        "Adjectives, without the learned axes": np.column_stack([base_scores[word] for word in ADJECTIVES]),
        "Pitch alone, with the better sign": pitches * np.sign(compute_correlations(pitches, votes)),
        "The labeling model": get_labels(get_model_score_label),
    }
    speaker_names = np.array([name for _, name, _ in clip_scores.label_keys])
    rows = [(name, *format_mean_rho(scores, votes, speaker_names)) for name, scores in scores_by_name.items()]
    print_table(
        f"VoiceNet's 40 emotions: {size}, {len(votes)} clips",
        ["Scores", "Mean rho with the votes", "Interval"],
        rows,
    )


def compute_mean_auc(head, speakers, emotions, word_slice):
    """Return the mean AUC, for its acted emotion against all others, of each word in a slice of each list."""
    acted = np.array([emotions[path] for path in get_clip_paths(speakers)])
    pairs = [
        (emotion, word)
        for emotion, words in ACTED_WORDS.items()
        if emotion in acted
        for word in words[word_slice]
    ]
    scores = score_speakers(create_scorer(head), speakers, [word for _, word in pairs]).scores
    return np.mean([roc_auc_score(acted == emotion, scores[word]) for emotion, word in pairs])


def evaluate_acted_speech(head, base_head, speakers_by_corpus, emotions):
    """Print AUCs for acted emotion, with and without the axes learned from VoiceNet."""
    rows = []
    for corpus, speakers in speakers_by_corpus.items():
        settings = [
            (head, slice(1)),
            (base_head, slice(1)),
            (head, slice(1, None)),
            (base_head, slice(1, None)),
        ]
        aucs = [compute_mean_auc(model, speakers, emotions, word_slice) for model, word_slice in settings]
        rows.append([corpus, *(f"{auc:.3f}" for auc in aucs)])
    header = ["Corpus", "The emotion's word", "Without the learned axes", "Related words", "Without them"]
    print_table("Acted emotion: mean AUC", header, rows)


def get_caption_emotions(head, speakers):
    """Return the emotion that each clip's caption names, or "" for none, in the order of `get_clip_paths`."""
    scorer = create_scorer(head)
    clip_features = [features for speaker in speakers for features in speaker.clip_features.values()]
    vectors = head.predict(clip_features).vectors
    phrases = [select_caption_attributes(scorer, vector).emotion or "" for vector in vectors]
    return np.array([phrase.removeprefix("slightly ") for phrase in phrases])


def evaluate_captions(head, held_out, speakers_by_corpus, emotions):
    """Print how often a caption names the acted emotion, and how often it names any in neutral speech."""
    rows = []
    for corpus, speakers in speakers_by_corpus.items():
        paths = get_clip_paths(speakers)
        acted = np.array([emotions[path] for path in paths])
        named = get_caption_emotions(head, speakers)
        masks = {corpus: np.ones(len(paths), bool)}
        if corpus == "CREMA-D":
            masks["CREMA-D, strongly acted"] = np.array([path.stem.endswith("_HI") for path in paths])
        for name, mask in masks.items():
            outcomes = [named[mask & (acted == emotion)] == emotion for emotion in ACTED_WORDS]
            outcomes.append(named[mask & (acted == "neutral")] != "")
            rows.append([name, *(f"{hits.sum()} of {len(hits)}" if len(hits) else "" for hits in outcomes)])
    print_table("Captions that name the acted emotion", ["Corpus", *ACTED_WORDS, "Any, if neutral"], rows)

    rows = []
    for corpus in ("libritts", "common-voice", "speechocean762", "pvqd"):
        speakers = select_corpus(held_out, corpus)
        named = get_caption_emotions(head, speakers)
        rates = [np.mean(named == "happy"), np.mean(named == "sad"), np.mean(named != "")]
        rows.append([corpus, len(named), *(f"{rate:.1%}" for rate in rates)])
    print_table("Captions that name an emotion in reading", ["Corpus", "Clips", "happy", "sad", "Any"], rows)


def evaluate_model(size, head, datasets, folds, speakers_by_corpus, emotions):
    base_head = remove_affect_axes(head)
    evaluate_found_speech(size, base_head, folds, datasets.voicenet)
    evaluate_acted_speech(head, base_head, speakers_by_corpus, emotions)
    evaluate_captions(head, datasets.held_out, speakers_by_corpus, emotions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="the directory of the backbone's statistics")
    cache_directory = parser.parse_args().cache / "backbone"

    pipeline = load_components().pipeline
    augmenter = load_training_augmenter(DATA_DIRECTORY)
    datasets = read_head_datasets(read_data_bundle(DATA_DIRECTORY), DATA_DIRECTORY, get_sources_directory())
    datasets = encode_head_datasets(pipeline, datasets, augmenter)
    speakers_by_corpus, emotions = load_acted_speakers(datasets.held_out)
    head = load_components().head
    folds = fit_fold_heads(remove_affect_axes(head), Examples(datasets.training), datasets.voicenet)
    evaluate_model("base", head, datasets, folds, speakers_by_corpus, emotions)

    cache = BackboneCache(cache_directory, pipeline.encoder, LARGE_BACKBONE)
    datasets = attach_backbone_datasets(datasets, cache, augmenter)
    head = load_model(size="large").head
    folds = fit_fold_heads(
        remove_affect_axes(head), Examples(datasets.training), datasets.voicenet, AFFECT_INPUTS
    )
    speakers_by_corpus = {
        "CREMA-D": select_corpus(datasets.held_out, "crema-d"),
        "EMO-DB": select_corpus(datasets.held_out, "emo-db"),
    }
    evaluate_model("large", head, datasets, folds, speakers_by_corpus, emotions)


if __name__ == "__main__":
    main()
