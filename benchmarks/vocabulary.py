"""Accuracy on words that have no training labels.

Usage: python benchmarks/vocabulary.py [PART...]

The parts `lexicon` and `antonyms` need no audio. Those that compare with ratings use voice vectors from
10-fold cross-validation. The word lists are in words.toml.
"""

import re
import tomllib
import zlib
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import estimates
import numpy as np
from shared import (
    DATA_DIRECTORY,
    compute_within_group_correlations,
    load_components,
    load_encoded_dataset,
    load_engine,
    load_held_out_speakers,
    load_predictor,
    print_table,
    run_requested_parts,
)

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.datasets.bundle import read_data_bundle
from voicelex.evaluation.clip_scores import create_scorer
from voicelex.evaluation.cross_validation import fit_folds
from voicelex.evaluation.metrics import compute_correlations
from voicelex.heads.base import compute_quadratic_form
from voicelex.heads.features import stack_measures
from voicelex.scoring.adapter import Adapter, create_word_embedder
from voicelex.scoring.directions import TermDirection
from voicelex.scoring.scorer import ESTIMATE_SHRINKAGE
from voicelex.scoring.term_resolver import AxesTermResolver
from voicelex.text.backends import CausalLMBackend, TextBackend, resolve_backend
from voicelex.text.lexicon import load_lexicon, load_paraphrases
from voicelex.text.normalization import normalize_phrase
from voicelex.training.augmentation import effects
from voicelex.training.distillation.phonetics import compute_praat_frames
from voicelex.training.encoding import encode_dataset
from voicelex.training.heads.fit import fit_head
from voicelex.training.release.acoustic_checks import compute_syllable_rate

FOLD_COUNT = 10
SUFFIX_PATTERN = re.compile(r"(?<=\w{3})(ingly|ness|ful|less|ish|ing|ed|ly|ity|ive|ous|er|y|e|s)$")
WORD_LISTS = tomllib.loads((Path(__file__).parent / "words.toml").read_text())
TEXT_BACKENDS = {
    "all-mpnet-base-v2": resolve_backend(None),
    "all-MiniLM-L6-v2": resolve_backend("sentence-transformers/all-MiniLM-L6-v2"),
    "paraphrase-multilingual-MiniLM-L12-v2": resolve_backend(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    ),
    "SmolLM2-135M, input table": CausalLMBackend("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "SmolLM2-135M, last state": CausalLMBackend("HuggingFaceTB/SmolLM2-135M-Instruct", layer=-1),
}

SCORER = create_scorer(load_components().head)
RESOLVER = SCORER.resolver
assert isinstance(RESOLVER, AxesTermResolver)
COVARIANCE = SCORER.head.covariance
RATED_WORDS = [normalize_phrase(word) for word in SCORER.head.words]
# The two training sets for the adapter: the lexicon with its paraphrases, and only the rated words.
ALL_TERMS = {word: RESOLVER.get_training_direction(word) for word in RESOLVER.get_adapter_training_words()}
RATED_TERMS = {word: ALL_TERMS[word] for word in RATED_WORDS}
TRAINING_SETS = {"With the lexicon": ALL_TERMS, "With none": RATED_TERMS}
LEXICON_TERMS = {word: term for word, term in ALL_TERMS.items() if RESOLVER.contains_term(word)}
UNRATED_WORDS = [word for word, term in LEXICON_TERMS.items() if term.coverage and word not in RATED_TERMS]


@cache
def extract_stems(phrase: str) -> set[str]:
    """Return the first five letters of each word, without its suffix.

    Phrases that have a stem in common form a family. The rule errs on the side of larger families.
    """
    stems = {SUFFIX_PATTERN.sub("", token)[:5] for token in normalize_phrase(phrase).split()}
    return stems - {"up", "lik", "back"}


def fit_held_out_adapter(
    words: Sequence[str], training_terms: Mapping[str, TermDirection], backend: TextBackend | None = None
) -> tuple[Adapter, np.ndarray]:
    """Fit an adapter without the families of `words`, and return it with the text vectors of `words`.

    The paraphrases of those families are excluded too.
    """
    excluded_stems = {stem for word in words for stem in extract_stems(word)}
    training_words = [
        word
        for word in training_terms
        if excluded_stems.isdisjoint(extract_stems(word) | extract_stems(load_paraphrases().get(word, word)))
    ]
    embed_words = create_word_embedder(backend)
    adapter = Adapter(
        embed_words(training_words), [training_terms[word] for word in training_words], COVARIANCE
    )
    return adapter, embed_words([normalize_phrase(word) for word in words])


def infer_held_out_terms(words, training_terms, backend=None):
    adapter, text_vectors = fit_held_out_adapter(words, training_terms, backend)
    return adapter.infer_directions(text_vectors)


def split_into_folds(words: Sequence[str]) -> list[list[str]]:
    """Split words by family. Spellings on one line of the lexicon have the same weights and the same fold."""
    first_spellings: dict[int, str] = {}
    folds: list[list[str]] = [[] for _ in range(FOLD_COUNT)]
    for word in words:
        entry = load_lexicon().get(word)
        first_spelling = word
        if entry and entry.weights:
            first_spelling = first_spellings.setdefault(id(entry.weights), word)
        stem = min(extract_stems(first_spelling), default="")
        folds[zlib.crc32(stem.encode()) % FOLD_COUNT].append(word)
    return folds


def correlate_directions(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Correlate pairs of rows across voices: a'Cb / sqrt(a'Ca b'Cb), where C is the head's covariance."""
    variance_products = compute_quadratic_form(first, COVARIANCE) * compute_quadratic_form(second, COVARIANCE)
    return ((first @ COVARIANCE) * second).sum(1) / np.sqrt(variance_products.clip(1e-24))


def stack_directions(terms: Sequence[TermDirection]) -> np.ndarray:
    return np.array([term.direction for term in terms])


def project_vectors(voice_vectors: np.ndarray, terms: Sequence[TermDirection]) -> np.ndarray:
    return voice_vectors @ stack_directions(terms).T


@cache
def load_rated_dataset():
    """Encode the speakers that the folds' heads are fitted on. Omitting augmentation saves time."""
    dataset = read_data_bundle(DATA_DIRECTORY)
    dataset = dataset.exclude_speakers(speaker for speaker in dataset.speakers if speaker.split == "test")
    encoded_dataset, _ = encode_dataset(load_components().pipeline, dataset)
    return encoded_dataset


def get_rated_speaker_sexes() -> np.ndarray:
    dataset = load_rated_dataset()
    return np.array([dataset.speakers_by_key[key[:2]].sex for key in dataset.pivot_word_labels().label_keys])


@cache
def predict_held_out_vectors() -> np.ndarray:
    """Predict each rated speaker's voice vector with a head that was fitted without that speaker.

    The axes that `fit_head` does not produce were fitted on another corpus, and come from the bundled head.
    """
    dataset = load_rated_dataset()
    vector_by_key = {}
    for head, speakers in fit_folds(dataset, lambda training_set: fit_head(training_set).head):
        features = [speaker.merged_features for speaker in speakers]
        vectors = SCORER.head.predict(features).vectors.copy()
        vectors[:, [SCORER.head.axes.index(axis) for axis in head.axes]] = head.predict(features).vectors
        for speaker, vector in zip(speakers, vectors, strict=True):
            vector_by_key[speaker.key] = vector
    return np.array([vector_by_key[key[:2]] for key in dataset.pivot_word_labels().label_keys])


def infer_without_own_axis(training_terms):
    """Infer each rated word's direction after removing its own axis from every training term."""
    inferred_terms = []
    for axis_index, word in enumerate(RATED_WORDS):
        axis_mask = np.arange(len(SCORER.head.axes)) != axis_index
        masked_terms = {
            name: TermDirection(term.direction * axis_mask, term.coverage, term.source)
            for name, term in training_terms.items()
        }
        inferred_terms += infer_held_out_terms([word], masked_terms)
    return inferred_terms


def correlate_with_ratings(terms):
    """Return each term's correlation with the ratings of its rated word, overall and within sex."""
    scores = project_vectors(predict_held_out_vectors(), terms)
    ratings = load_rated_dataset().pivot_word_labels().means
    within_sex = compute_within_group_correlations(scores, ratings, get_rated_speaker_sexes())
    return compute_correlations(scores, ratings), within_sex


@cache
def correlate_rated_words():
    return correlate_with_ratings(list(RATED_TERMS.values()))


def summarize_terms(terms):
    """Format the mean correlations of `terms` as fractions of those of the rated words themselves."""
    correlations, within_sex = correlate_with_ratings(terms)
    rated_correlations, rated_within_sex = correlate_rated_words()
    return (
        f"{correlations.mean() / rated_correlations.mean():.1%} "
        f"({within_sex.mean() / rated_within_sex.mean():.0%} within sex), "
        f"{(correlations < 0).sum()} wrong signs, {(correlations == 0).sum()} unheard"
    )


def benchmark_synonyms():
    synonyms = [WORD_LISTS["synonyms"][word] for word in SCORER.head.words]
    rows = [("As shipped", summarize_terms(SCORER.resolve_phrases(synonyms)), "")]
    for name, backend in TEXT_BACKENDS.items():
        cells = [
            summarize_terms(infer_held_out_terms(synonyms, training_terms, backend))
            for training_terms in TRAINING_SETS.values()
        ]
        rows.append((f"Removed, {name}", *cells))
    title = f"Synonyms against the ratings of {len(predict_held_out_vectors())} speakers"
    print_table(title, ["Synonyms", *TRAINING_SETS], rows)


def benchmark_words_without_own_axis():
    rows = []
    for name, training_terms in TRAINING_SETS.items():
        terms = infer_without_own_axis(training_terms)
        correlations, _ = correlate_with_ratings(terms)
        comparisons = {}
        for word, term, measured in zip(RATED_WORDS, terms, correlations, strict=True):
            estimated = SCORER.resolver.compute_reliabilities(term.direction[None])[0] * term.coverage
            comparisons[word] = estimates.ReliabilityComparison(estimated, measured)
        rows.append((name, summarize_terms(terms), f"{estimates.fit_shrinkage(comparisons):.2f}"))
    print_table("Each rated word left out", ["Adapter", "Ratio", "Slope of measured on expected r"], rows)


def evaluate_fold(words: Sequence[str], training_terms: Mapping[str, TermDirection]) -> np.ndarray:
    """Evaluate the adapter on held-out lexicon words.

    Returns:
        Shape (3, words). The rows are the correlation with the lexicon's direction, whether the word is
        classified as a voice term, and whether the adapter is also confident enough to score it.
    """
    adapter, text_vectors = fit_held_out_adapter(words, training_terms)
    output = adapter.predict(text_vectors)
    correlations = correlate_directions(
        output.directions, stack_directions([ALL_TERMS[word] for word in words])
    )
    is_supported = [term.is_supported for term in adapter.infer_directions(text_vectors)]
    is_voice_term = [output.find_unsupported_reason(row) is None for row in range(len(words))]
    return np.array([correlations, is_voice_term, is_supported])


def benchmark_lexicon_cross_validation() -> None:
    rows = []
    for name, training_terms in TRAINING_SETS.items():
        fold_results = [evaluate_fold(words, training_terms) for words in split_into_folds(UNRATED_WORDS)]
        # The adapter's templates and kernel were tuned on the first five folds.
        for fold_names, results in {"5-9": fold_results[5:], "all": fold_results}.items():
            correlations, is_voice_term, is_supported = np.hstack(results)
            masks_by_policy = {
                "as shipped": is_supported > 0,
                "only for non-voice words": is_voice_term > 0,
                "never": np.isfinite(correlations),
            }
            for policy, is_answered in masks_by_policy.items():
                answered = correlations[is_answered]
                cells = [
                    f"{is_answered.mean():.1%}",
                    f"{answered.mean():.3f}",
                    f"{(answered < 0).mean():.1%}",
                ]
                rows.append((name, fold_names, len(correlations), policy, *cells))
    header = ["Adapter", "Folds", "Words", "Abstains", "Answered", "r of those", "Wrong signs of those"]
    print_table("Against our own lexicon, in 10 folds by family", header, rows)


def correlate_antonyms(pairs, training_terms):
    """Return the correlation of each held-out pair, which is 0 if either word is unsupported."""
    terms = []
    for fold in range(FOLD_COUNT):
        words = [word for pair in pairs[fold::FOLD_COUNT] for word in pair]
        terms += infer_held_out_terms(words, training_terms)
    directions = stack_directions(terms)
    return correlate_directions(directions[::2], directions[1::2])


def compute_abstention_rate(folds, training_terms):
    terms = [term for words in folds for term in infer_held_out_terms(words, training_terms)]
    return np.mean([not term.is_supported for term in terms])


def benchmark_antonyms_and_abstention() -> None:
    pairs = WORD_LISTS["opposites"]
    unsupported_words = [word for word, term in LEXICON_TERMS.items() if not term.coverage]
    folds_by_name = {
        f"{len(WORD_LISTS['unrelated'])} unrelated words": [WORD_LISTS["unrelated"]],
        f"{len(WORD_LISTS['unhearable'])} unhearable words": [WORD_LISTS["unhearable"]],
        f"The lexicon's {len(unsupported_words)} unheard words, in 10 folds": split_into_folds(
            unsupported_words
        ),
    }
    columns = []
    for training_terms in TRAINING_SETS.values():
        correlations = correlate_antonyms(pairs, training_terms)
        is_answered = correlations != 0
        rates = [is_answered.mean(), (correlations[is_answered] < 0).mean()]
        rates += [compute_abstention_rate(folds, training_terms) for folds in folds_by_name.values()]
        columns.append([f"{rate:.0%}" for rate in rates])
    test_names = [f"{len(pairs)} opposite pairs: both answered", "Of those, negative"]
    test_names += [f"{name}: unheard" for name in folds_by_name]
    print_table("Held-out words", ["Test", *TRAINING_SETS], zip(test_names, *columns, strict=True))


def benchmark_bundled_lexicon() -> None:
    voice_vectors = predict_held_out_vectors()
    words = [*RATED_WORDS, *UNRATED_WORDS]
    scores = project_vectors(voice_vectors, SCORER.resolve_phrases(words))
    negated_scores = project_vectors(voice_vectors, SCORER.resolve_phrases([f"not {word}" for word in words]))
    negation_correlations = compute_correlations(scores, negated_scores)

    # If an entry's weights cancel within one sex, its score no longer follows its main axis.
    directions = stack_directions([ALL_TERMS[word] for word in words])
    is_main_axis = np.abs(directions) == np.abs(directions).max(axis=1, keepdims=True)
    main_axis_scores = voice_vectors @ (np.sign(directions) * is_main_axis).T
    axis_correlations = compute_within_group_correlations(scores, main_axis_scores, get_rated_speaker_sexes())
    rows = [
        ("Negations that correlate negatively", f"{(negation_correlations < 0).mean():.1%}"),
        ("Entries that follow their main axis within sex", f"{(axis_correlations > 0).mean():.1%}"),
    ]
    print_table("As shipped", ["Test", "Share"], rows)


def compute_signed_scores(waveforms, property_name):
    """Score the words for a physical property, with signs such that all should increase with it."""
    signs = WORD_LISTS["physical"][property_name]
    descriptions = load_predictor().describe_batch(waveforms, list(signs), sample_rate=SAMPLE_RATE)
    return np.array(
        [[sign * description.scores[word] for word, sign in signs.items()] for description in descriptions]
    )


def benchmark_acoustic_measures():
    speakers = load_held_out_speakers("dev-other")
    paths = [path for speaker in speakers for path in speaker.clips]
    sexes = np.array([speaker.sex for speaker in speakers for _ in speaker.clips])
    waveforms = [load_samples(path) for path in paths]
    log_pitches = np.log([[np.nanmedian(compute_praat_frames(samples).pitch_hz)] for samples in waveforms])
    syllable_rates = np.array([[compute_syllable_rate(path)] for path in paths])
    has_transcript = syllable_rates[:, 0] > 0
    measures = stack_measures(list(load_engine().encode_or_raise(waveforms, sample_rate=SAMPLE_RATE)))

    correlations_by_name = {
        "Pitch words against Praat, within sex": compute_within_group_correlations(
            compute_signed_scores(waveforms, "pitch"), log_pitches, sexes
        ),
        "pitch_hz against Praat, within sex": compute_within_group_correlations(
            measures[:, :1], log_pitches, sexes
        ),
        f"Pace words against {has_transcript.sum()} transcripts": compute_correlations(
            compute_signed_scores(waveforms, "tempo")[has_transcript], syllable_rates[has_transcript]
        ),
    }
    rows = [(name, values.mean(), values.min()) for name, values in correlations_by_name.items()]
    print_table(f"{len(paths)} clips of dev-other", ["Test", "Mean r", "Lowest"], rows)


def benchmark_voice_transformations():
    speakers = load_held_out_speakers("dev-other")
    paths = [path for speaker in speakers for path in speaker.clips]
    waveforms = [load_samples(path) for path in paths[::4]]
    add_breath_noise = partial(effects.add_breath_noise, snr_db=15, rng=np.random.default_rng(0))
    # Each entry is the property that changes, the sign of the change, and the effect.
    transformations = {
        "pitch by 0.89": ("pitch", -1, partial(effects.change_voice, pitch=0.89)),
        "pitch by 1.12": ("pitch", 1, partial(effects.change_voice, pitch=1.12)),
        "tempo by 0.85": ("tempo", -1, partial(effects.change_voice, tempo=0.85)),
        "tempo by 1.15": ("tempo", 1, partial(effects.change_voice, tempo=1.15)),
        "tilt by -2 dB an octave": ("tilt", -1, partial(effects.apply_spectral_tilt, db_per_octave=-2)),
        "tilt by 2 dB an octave": ("tilt", 1, partial(effects.apply_spectral_tilt, db_per_octave=2)),
        "breath noise at 15 dB": ("breath", 1, add_breath_noise),
    }
    rows = []
    for name, (property_name, expected_sign, effect) in transformations.items():
        scores_after = compute_signed_scores([effect(samples) for samples in waveforms], property_name)
        scores_before = compute_signed_scores(waveforms, property_name)
        is_correct = expected_sign * (scores_after - scores_before) > 0
        word_accuracies = is_correct.mean(0)
        worst_word = list(WORD_LISTS["physical"][property_name])[word_accuracies.argmin()]
        rows.append((name, f"{is_correct.mean():.1%}", f"{worst_word} {word_accuracies.min():.0%}"))
    print_table(f"{len(waveforms)} shifted clips", ["Shift", "Words that move the right way", "Worst"], rows)


def benchmark_reliability_estimates():
    comparisons = estimates.evaluate_held_out_axes(load_encoded_dataset())
    slope = estimates.fit_shrinkage(comparisons)
    rows = [(word, *comparison) for word, comparison in comparisons.items()]
    title = f"Labelled axes left out: slope {slope:.2f}; {ESTIMATE_SHRINKAGE} is applied"
    print_table(title, ["Word", "Expected", "Measured"], rows)


BENCHMARKS = {
    "lexicon": benchmark_lexicon_cross_validation,
    "antonyms": benchmark_antonyms_and_abstention,
    "synonyms": benchmark_synonyms,
    "own_axis": benchmark_words_without_own_axis,
    "entries": benchmark_bundled_lexicon,
    "estimates": benchmark_reliability_estimates,
    "measures": benchmark_acoustic_measures,
    "transformations": benchmark_voice_transformations,
}


if __name__ == "__main__":
    run_requested_parts(BENCHMARKS)
