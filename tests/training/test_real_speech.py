"""The accuracy of a default head that is fitted on part of the data bundle.

The head is fitted on a third of the training speakers, so some bounds are further below the figures in
docs/evaluation.md than the bundled head would need.
"""

from dataclasses import replace

import pytest
from sklearn.metrics import adjusted_rand_score

from benchmarks.estimates import evaluate_held_out_axes, fit_shrinkage
from voicelex.corpus.annotation.speaker_clustering import infer_speakers
from voicelex.datasets.bundle import get_held_out_speakers, read_data_bundle
from voicelex.evaluation.clip_scores import create_scorer, score_speakers
from voicelex.evaluation.trait_metrics import TRAIT_WORDS, compute_trait_metrics
from voicelex.evaluation.word_metrics import compute_metrics
from voicelex.predictor import get_engine
from voicelex.scoring.scorer import ESTIMATE_SHRINKAGE
from voicelex.training.encoding import encode_dataset
from voicelex.training.evaluate import cross_validate_head
from voicelex.training.heads.fit import fit_head
from voicelex.training.splits import find_rated_speakers

# The corpora whose held-out speakers are all used, as they are for the published figures.
FULLY_EVALUATED_CORPORA = ("common-voice", "crema-d", "pvqd", "speechocean762")
MAX_CLIPS_PER_RATED_SPEAKER = 2
# From docs/vocabulary.md: the slope of measured on estimated reliability is 0.99 with the bundled encoder,
# which was trained on the test traits, and 0.83 with an encoder that was not.
PUBLISHED_SLOPE = 0.99
TRAIT_TRAINING_BIAS = 0.16


@pytest.fixture(scope="module", autouse=True)
def minimal_bootstrap():
    """No test here reads a confidence interval, and resampling would take longer than fitting."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("voicelex.evaluation.metrics._BOOTSTRAP_RESAMPLE_COUNT", 2)
        yield


@pytest.fixture(scope="module")
def dataset(data_directory, predictor):
    """Every third speaker, and all held-out speakers of `FULLY_EVALUATED_CORPORA`, encoded."""
    bundle = read_data_bundle(data_directory)
    held_out = [
        speaker for speaker in get_held_out_speakers(bundle) if speaker.corpus in FULLY_EVALUATED_CORPORA
    ]
    subset = bundle.select_speakers([*bundle.speakers[::3], *held_out])
    speakers = []
    for speaker in subset.speakers:
        if speaker.corpus == "libritts":  # its labels are per speaker, so dropping clips loses none
            speaker = replace(speaker, clips=speaker.clips[:MAX_CLIPS_PER_RATED_SPEAKER])
        speakers.append(speaker)
    encoded, _ = encode_dataset(get_engine(predictor).pipeline, replace(subset, speakers=speakers))
    return encoded


@pytest.fixture(scope="module")
def word_metrics(dataset):
    """Cross-validated on all rated speakers, because the encoder is never trained on word ratings."""
    rated = dataset.select_speakers(find_rated_speakers(dataset))
    return compute_metrics("", cross_validate_head(rated, rated.words, fold_count=4), rated).values


@pytest.fixture(scope="module")
def trait_metrics(dataset):
    """Measured on speakers that neither the encoder nor the head was trained on."""
    held_out = dataset.select_speakers(get_held_out_speakers(dataset))
    head = fit_head(dataset.exclude_speakers(held_out.speakers)).head
    clip_scores = score_speakers(create_scorer(head), held_out.speakers, TRAIT_WORDS)
    return compute_trait_metrics(clip_scores, held_out)


def test_word_correlation_exceeds_sex_baseline(word_metrics):
    assert word_metrics["r"] > 0.50  # published: 0.566
    assert 0.25 < word_metrics["sex alone r"] < 0.32


def test_word_correlation_holds_within_sex(word_metrics):
    assert word_metrics["within sex r"] > 0.39  # published: 0.469


def test_word_f1_exceeds_fixed_list_baseline(word_metrics):
    assert word_metrics["micro-F1"] > 0.88 > 0.87 > word_metrics["fixed list F1"]  # published: 0.891


def test_word_scores_are_calibrated(word_metrics):
    assert word_metrics["calibration error"] < 0.04  # published: 0.025


@pytest.mark.parametrize(
    ("name_prefix", "lower_bound"),
    [
        ("Six emotion words: r", 0.65),  # published: 0.704
        ("Furious", 0.645),  # 0.697
        ("breathy", 0.83),  # 0.86
        ("rough", 0.70),  # 0.81
        ("strained", 0.80),  # 0.87
        ("hoarse", 0.79),  # 0.87
        ("raspy", 0.62),  # 0.67
        ("weak", 0.70),  # 0.73
        ("childlike", 0.89),  # 0.92
        ("age_years: r", 0.59),  # 0.61
        ("old", 0.43),  # 0.44
        ("age_range", 0.85),  # 0.87
    ],
)
def test_trait_metric_on_held_out_speakers_exceeds_bound(trait_metrics, name_prefix, lower_bound):
    name = next(name for name in trait_metrics if name.startswith(name_prefix))
    assert trait_metrics[name].value > lower_bound


def test_estimate_shrinkage_matches_measured_slope(dataset):
    slope = fit_shrinkage(evaluate_held_out_axes(dataset))
    assert slope == pytest.approx(PUBLISHED_SLOPE, abs=0.04)
    assert slope - TRAIT_TRAINING_BIAS == pytest.approx(ESTIMATE_SHRINKAGE, abs=0.04)


def test_estimate_shrinkage_applies_to_unvalidated_word(predictor):
    (unshrunk_reliability,) = get_engine(predictor).build_vocabulary(["serene"]).reliabilities
    explanation = predictor.explain("serene")
    assert explanation.measured_against is None
    assert explanation.reliability == pytest.approx(ESTIMATE_SHRINKAGE * unshrunk_reliability)


def test_infer_speakers_recovers_speakers_of_short_clips(dataset, predictor):
    true_speakers = []
    rows = []
    for speaker in get_held_out_speakers(dataset):
        if speaker.corpus != "speechocean762":
            continue
        for features in speaker.clip_features.values():
            true_speakers.append(speaker.name)
            rows.append(
                {
                    "embedding": features.embedding,
                    "speech_seconds": features.speech_seconds,
                    "several_speakers": False,
                }
            )
    inferred_speakers = infer_speakers(rows, get_engine(predictor).similarity_thresholds)
    assert adjusted_rand_score(true_speakers, inferred_speakers) > 0.75
