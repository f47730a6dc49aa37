"""Tests of the `voicelex lise` actions."""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import soundfile

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.cli.main import main
from voicelex.lise.decomposer import LISEDecomposer
from voicelex.lise.plots import plot_weights

COMPONENT_COUNT = 4


class FitOutput(NamedTuple):
    directory: Path
    stdout: str


@pytest.fixture(scope="module")
def fit_output(tmp_path_factory, corpus_directory):
    directory = tmp_path_factory.mktemp("lise") / "decomposer"
    with redirect_stdout(io.StringIO()) as stdout:
        assert (
            main(["lise", "fit", str(corpus_directory), "-k", str(COMPONENT_COUNT), "-o", str(directory)])
            == 0
        )
    return FitOutput(directory, stdout.getvalue())


@pytest.fixture
def decomposer_option(fit_output):
    return f"--lise={fit_output.directory}"


def test_lise_fit_prints_component_count(fit_output):
    assert f"{COMPONENT_COUNT} components" in fit_output.stdout


def test_lise_names_lists_stored_names(cli, decomposer_option):
    lines = cli("lise", "names", decomposer_option).out.splitlines()
    assert len(lines) == 1 + COMPONENT_COUNT


def test_lise_names_computes_names_on_corpus(cli, corpus_directory, decomposer_option):
    lines = cli("lise", "names", corpus_directory, decomposer_option).out.splitlines()
    assert len(lines) == 1 + COMPONENT_COUNT


def test_lise_transform_prints_weights_of_each_voice(cli, decomposer_option):
    lines = cli("lise", "transform", MAN_PATH, WOMAN_PATH, decomposer_option).out.splitlines()
    records = [json.loads(line) for line in lines]
    assert [record["audio"] for record in records] == [MAN_PATH, WOMAN_PATH]
    assert all(len(record["weights"]) == COMPONENT_COUNT for record in records)


def test_lise_transform_pickled_array_fails(cli, tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    assert "not a .npy" in cli("lise", "transform", "pickled.npy", expected_status=1).err


@pytest.mark.parametrize(("file_name", "message"), [("w.txt", "must end in .png"), ("photo.png", "exists")])
def test_lise_transform_invalid_plot_path_fails(cli, file_name, message):
    Path(file_name).write_text("user content")
    assert message in cli("lise", "transform", MAN_PATH, "--plot", file_name, expected_status=1).err
    assert Path(file_name).read_text() == "user content"


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf", ".eps"])
def test_plot_weights_replaces_own_plot(tmp_path, suffix):
    path = tmp_path / f"weights{suffix}"
    plot_weights(path, {"first": np.ones(2)})
    first_content = path.read_bytes()
    plot_weights(path, {"second": np.arange(2)})
    assert path.read_bytes() != first_content


def test_lise_fit_replaces_only_decomposer_of_same_input(cli):
    rng = np.random.default_rng(0)
    for file_name in ("a.npy", "b.npy"):
        np.save(file_name, rng.normal(size=(20, 8)))
    cli("lise", "fit", "a.npy", "-k", 2, "-o", "model")
    cli("lise", "fit", "a.npy", "-k", 3, "-o", "model")
    assert "other data" in cli("lise", "fit", "b.npy", "-k", 2, "-o", "model", expected_status=1).err
    assert LISEDecomposer.from_pretrained("model").n_components == 3


def test_lise_match_warns_about_multiple_speakers(cli, woman_samples, man_samples):
    soundfile.write("both.wav", np.concatenate([woman_samples, man_samples]), 16_000)
    assert "both.wav seems to hold several speakers" in cli("lise", "match", "both.wav", MAN_PATH).err


def test_lise_edit_sets_component_weight(cli, decomposer_option):
    cli("lise", "edit", MAN_PATH, "--set", "1=2", "-o", "edited.npy", decomposer_option)
    record = json.loads(cli("lise", "transform", "edited.npy", decomposer_option).out)
    assert record["weights"][1] == pytest.approx(2, abs=0.5)


def test_lise_edit_accepts_word(cli, predictor):
    cli("lise", "edit", WOMAN_PATH, "--set", "deeper=2", "-o", "edited.npy")
    original, edited = predictor.describe_embeddings([predictor.embed(WOMAN_PATH), *np.load("edited.npy")])
    assert edited.scores["masculine"] > original.scores["masculine"]


def test_lise_edit_existing_output_fails(cli, tmp_path, predictor):
    np.save(tmp_path / "voices.npy", predictor.embed(MAN_PATH)[None])
    output = cli("lise", "edit", "voices.npy", "--set", "1=0", "-o", "voices.npy", expected_status=1)
    assert "exists" in output.err


def test_lise_match_prints_and_plots_similarity(cli, tmp_path):
    assert "similarity" in cli("lise", "match", MAN_PATH, WOMAN_PATH, "--plot", "match.png").out
    assert (tmp_path / "match.png").exists()


def test_lise_verify_uses_all_pairs_by_default(cli, corpus_directory):
    assert "496 trials" in cli("lise", "verify", corpus_directory).out


def test_lise_sweep_prints_and_plots_pca_baseline(cli, corpus_directory, tmp_path):
    assert "PCA" in cli("lise", "sweep", corpus_directory, corpus_directory, "--plot", "sweep.png").out
    assert (tmp_path / "sweep.png").exists()


def test_lise_groups_prints_and_plots_differences(cli, corpus_directory, tmp_path):
    lines = ["audio,speaker,sex"]
    for clip_path in corpus_directory.glob("*/0.wav"):
        speaker = clip_path.parent.name
        lines.append(f"{clip_path},{speaker},{speaker[0]}")
    (tmp_path / "manifest.csv").write_text("\n".join(lines))
    assert "%" in cli("lise", "groups", "manifest.csv", "--by", "sex", "--plot", "groups.png").out
    assert (tmp_path / "groups.png").exists()


def test_lise_explore_shows_stored_names(cli, corpus_directory, decomposer_option, tmp_path):
    cli("lise", "explore", corpus_directory, "-o", "explorer.html", decomposer_option)
    assert (tmp_path / "explorer.html").read_text("utf-8").count("Stored name:") == COMPONENT_COUNT


def test_lise_listen_splits_long_test_into_sessions(cli, corpus_directory, decomposer_option):
    output = cli("lise", "listen", corpus_directory, "-o", "test.html", "--minutes", 8, decomposer_option)
    assert "every 2 listeners" in output.out


def test_lise_listen_includes_only_requested_components(cli, corpus_directory):
    assert "2 rounds" in cli("lise", "listen", corpus_directory, "-o", "test.html", "--components", 0).out


def test_lise_score_correct_answers_give_full_accuracy(cli, corpus_directory, tmp_path):
    cli("lise", "listen", corpus_directory, "-o", "test.html", "--components", 0)
    key = json.loads((tmp_path / "test.key.json").read_text())
    rounds = [{"id": index, "choices": key_round["truth"]} for index, key_round in enumerate(key["rounds"])]
    answers = key | {"format": "voicelex-listening-answers", "listener": "x", "rounds": rounds}
    (tmp_path / "answers.json").write_text(json.dumps(answers))
    assert "100% (6/6)" in cli("lise", "score", "test.key.json", "answers.json").out
