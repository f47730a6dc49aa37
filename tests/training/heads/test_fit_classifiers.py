"""Learning a categorical output, from synthetic embeddings and through `train`."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor
from voicelex.datasets.examples import Examples
from voicelex.datasets.labels import Dataset, Label, LabeledSpeaker, encode_class
from voicelex.encoders.features import ClipFeatures, FeatureBatch
from voicelex.errors import DataError
from voicelex.predictor import get_engine
from voicelex.training import train
from voicelex.training.heads.classifiers import fit_classifier, select_learnable_classes
from voicelex.training.heads.scaling import fit_features

CLASSES = ("north", "south", "west")
EMBEDDING_DIM = 16


def create_dataset(speakers, class_names, classes):
    labels = [
        Label(corpus=speaker.corpus, speaker=speaker.name, clip_index=None, axis=axis, value=value)
        for speaker, class_name in zip(speakers, class_names, strict=True)
        for axis, value in encode_class("dialect", classes, class_name).items()
    ]
    return Dataset(speakers, labels, classes={"dialect": classes})


def create_synthetic_dataset(speaker_counts, separation, seed=0):
    """Return speakers with two clips each, whose class shifts one dimension by `separation`."""
    rng = np.random.default_rng(seed)
    class_indices = np.repeat(np.arange(len(CLASSES)), speaker_counts)
    speakers = []
    for index, class_index in enumerate(class_indices):
        embedding = rng.normal(size=EMBEDDING_DIM) + separation * np.eye(EMBEDDING_DIM)[class_index]
        clips = embedding + 0.1 * rng.normal(size=(2, EMBEDDING_DIM))
        clip_features = dict(enumerate(map(ClipFeatures.from_embedding, clips)))
        speakers.append(LabeledSpeaker("synthetic", str(index), (), clip_features=clip_features))
    return create_dataset(speakers, [CLASSES[index] for index in class_indices], CLASSES)


def fit_dialects(dataset, **options):
    """Return the fitted classifier, and a function from a dataset to its clips' probabilities."""
    examples = Examples(dataset)
    feature_extractor, design = fit_features(examples)
    classifier = fit_classifier(examples, design, "dialect", **options).classifier

    def predict_probabilities(test_dataset):
        return classifier(feature_extractor(FeatureBatch.from_clips(Examples(test_dataset).clip_features)))

    return classifier, predict_probabilities


def test_fit_classifier_recalls_a_rare_class():
    classifier, _ = fit_dialects(create_synthetic_dataset([200, 60, 15], separation=4))
    assert min(classifier.spec.metric.recalls.values()) > 0.8


def test_fit_classifier_is_calibrated_on_new_speakers():
    _, predict_probabilities = fit_dialects(create_synthetic_dataset([150] * 3, separation=1.5))
    probabilities = predict_probabilities(create_synthetic_dataset([300] * 3, separation=1.5, seed=1))
    accuracy = np.mean(probabilities.argmax(axis=1) == np.repeat(range(3), 600))
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)


def test_fit_classifier_without_signal_predicts_the_prior():
    prior = np.array([0.6, 0.3, 0.1])
    dataset = create_synthetic_dataset([80] * 3, separation=0)
    _, predict_probabilities = fit_dialects(dataset, prior=prior)
    assert np.abs(predict_probabilities(dataset) - prior).mean() < 0.06


def test_select_learnable_classes_drops_a_class_with_few_speakers():
    dataset = select_learnable_classes(create_synthetic_dataset([8, 8, 4], separation=1))
    assert dataset.classes == {"dialect": ("north", "south")}
    assert "4 training speakers" in dataset.columns["the class west of dialect"]


@pytest.fixture(scope="module")
def audio_dataset(corpus_directory):
    """The synthetic corpus, in which the men are "north" and the women "south"."""
    speakers = [
        LabeledSpeaker("table", directory.name, (directory / "0.wav",))
        for directory in sorted(corpus_directory.iterdir())
    ]
    class_names = ["north" if speaker.name.startswith("m") else "south" for speaker in speakers]
    return create_dataset(speakers, class_names, CLASSES[:2])


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("trained") / "model"


@pytest.fixture(scope="module")
def result(audio_dataset, output_directory):
    return train(audio_dataset, output_directory, device="cpu")


def test_train_reports_recalls_of_classes(result):
    assert result.figures.classes["dialect"].recalls == {"north": 1.0, "south": 1.0}
    assert "Mean recall of dialect: 1.000" in result.figures.to_markdown()


def test_train_saves_classes_and_keeps_axes(result, output_directory, predictor):
    trained = AttributePredictor.from_pretrained(output_directory, device="cpu")
    engine = get_engine(trained)
    probabilities = engine.head.predict(list(engine.encode([MAN_PATH, WOMAN_PATH]))).class_probabilities
    assert probabilities.argmax(axis=1).tolist() == [0, 1]
    assert trained.axes == predictor.axes


def test_train_with_one_learnable_class_raises(audio_dataset, tmp_path):
    dataset = replace(audio_dataset, speakers=audio_dataset.speakers[:10])
    with pytest.raises(DataError, match="'dialect' cannot be learned"):
        train(dataset, tmp_path / "model", device="cpu")


def test_train_classes_with_gradient_descent_raises(audio_dataset, tmp_path):
    with pytest.raises(DataError, match="objective='default'"):
        train(audio_dataset, tmp_path / "model", objective="paper")
