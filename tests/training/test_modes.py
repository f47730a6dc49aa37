"""Adding words to a model from a rating table, and evaluating a model on one."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests.support import MAN_PATH, WOMAN_PATH, TrigramBackend
from voicelex import AttributePredictor, VoicelexError
from voicelex.checkpoint.format import compute_fingerprint
from voicelex.cli.main import main
from voicelex.corpus import annotate, search
from voicelex.training import train


class CorpusClip(NamedTuple):
    """A clip of the synthetic corpus. Within a sex, a higher `pitch_rank` (0 to 7) is a higher voice."""

    path: Path
    speaker: str
    is_male: bool
    pitch_rank: int


@pytest.fixture(scope="module")
def clips(corpus_directory):
    corpus_clips = []
    for path in sorted(corpus_directory.glob("*/*.wav")):
        speaker = path.parent.name
        corpus_clips.append(
            CorpusClip(path=path, speaker=speaker, is_male=speaker[0] == "m", pitch_rank=int(speaker[1]))
        )
    return corpus_clips


def write_table(path, clips, columns, get_cells):
    """Write a table with a row for each clip, in which `get_cells(clip)` gives the values of `columns`."""
    rows = [["audio", "speaker", *columns]]
    rows += [[clip.path, clip.speaker, *get_cells(clip)] for clip in clips]
    path.write_text("\n".join(",".join(map(str, row)) for row in rows))
    return path


@pytest.fixture(scope="module")
def rating_table(clips, tmp_path_factory):
    """Ratings in which *Calm* redefines a bundled word, *zippy* has missing values, and age is no rating."""

    def get_cells(clip):
        tubalike = 5 if clip.is_male else 1
        zippy = "n/a" if clip.pitch_rank == 4 else clip.pitch_rank / 10
        calm = 1 if clip.is_male else 5
        return [tubalike, zippy, calm, 20 + clip.pitch_rank]

    table_path = tmp_path_factory.mktemp("labels") / "table.csv"
    return write_table(table_path, clips, ["tubalike", "zippy", "Calm", "age"], get_cells)


@pytest.fixture(scope="module")
def model_directory(rating_table, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("model")
    train(rating_table, output_directory)
    return output_directory


@pytest.fixture(scope="module")
def base_predictor():
    return AttributePredictor.from_pretrained(text_backend=TrigramBackend())


@pytest.fixture(scope="module")
def extended_predictor(model_directory):
    return AttributePredictor.from_pretrained(model_directory, text_backend=TrigramBackend())


@pytest.fixture(scope="module")
def model_card(model_directory):
    return (model_directory / "README.md").read_text()


def test_extend_model_appends_words_and_axes(base_predictor, extended_predictor):
    assert extended_predictor.words == (*base_predictor.words, "tubalike", "zippy")
    assert extended_predictor.axes == (*base_predictor.axes, "tubalike", "zippy", "calm-2")


@pytest.mark.parametrize("reference", ["all", "female"])
@pytest.mark.parametrize("audio", [MAN_PATH, WOMAN_PATH], ids=["man", "woman"])
def test_extend_model_preserves_existing_outputs(base_predictor, extended_predictor, audio, reference):
    words = [word for word in base_predictor.words if word != "calm"]
    words += ["serene", "furious", "deep", "a very old man", "gravellee"]
    expected = base_predictor.describe(audio, words, reference=reference)
    actual = extended_predictor.describe(audio, words, reference=reference)
    assert actual.scores == pytest.approx(expected.scores, abs=1e-5)
    assert actual.reliability == pytest.approx(expected.reliability, abs=1e-5)
    assert actual.age_range == pytest.approx(expected.age_range)
    assert actual.emotions == pytest.approx(expected.emotions)


def test_extend_model_learns_new_word(extended_predictor):
    man, woman = extended_predictor.describe_batch([MAN_PATH, WOMAN_PATH])
    assert man.scores["tubalike"] > 0.6 > 0.4 > woman.scores["tubalike"]


def test_extend_model_learns_word_with_missing_ratings(extended_predictor):
    assert extended_predictor.explain("zippy").reliability > 0.6


def test_extend_model_redefines_existing_word(extended_predictor):
    man, woman = extended_predictor.describe_batch([MAN_PATH, WOMAN_PATH])
    assert woman.intensities["calm"] > 1.2 > 0.3 > man.intensities["calm"]


def test_added_word_score_depends_on_reference_group(extended_predictor):
    overall_score = extended_predictor.describe(MAN_PATH).scores["tubalike"]
    male_score = extended_predictor.describe(MAN_PATH, ["tubalike"], reference="male").scores["tubalike"]
    assert male_score < overall_score - 0.05


@pytest.mark.parametrize("word", ["tubalike", "zippy", "calm"])
def test_model_card_correlation_matches_explain(extended_predictor, model_card, word):
    assert f"| {word} | {extended_predictor.explain(word).reliability:.2f} |" in model_card


def test_model_card_omits_sex_baseline_without_sex_column(model_card):
    assert "sex alone" not in model_card


def test_model_card_lists_excluded_column(model_card):
    assert "| age | left out" in model_card


def test_model_card_preserves_base_credits(model_card):
    assert "ODbL" in model_card


@pytest.mark.parametrize("objective", ["default", "closed-set"])
def test_train_output_contains_no_speaker_name_or_hash(rating_table, tmp_path, objective):
    renamed_table = tmp_path / "renamed.csv"
    renamed_table.write_text(rating_table.read_text().replace(",m0,", ",Jane Doe,"))
    train(renamed_table, tmp_path / "model", objective=objective, columns=["tubalike"], steps=2)
    contents = b"".join(path.read_bytes() for path in (tmp_path / "model").rglob("*.*"))
    assert b"Jane" not in contents
    assert compute_fingerprint({}, "Jane Doe")[:8].encode() not in contents


@pytest.fixture(scope="module")
def successive_predictors(model_directory, clips, tmp_path_factory):
    """An extended model with a defined word, and that model extended again."""
    directory = tmp_path_factory.mktemp("successive")
    first = AttributePredictor.from_pretrained(model_directory)
    first.define("radio", {"deep": 1, "tubalike": 1})
    first.save_pretrained(directory / "first")
    table = write_table(directory / "table.csv", clips, ["lofty"], lambda clip: [clip.pitch_rank])
    second = train(table, directory / "second", base=directory / "first").predictor
    return first, second


def test_extend_model_twice_preserves_earlier_words(successive_predictors):
    first, second = successive_predictors
    words = ["tubalike", "calm", "radio"]
    assert second.words[-1] == "lofty"
    assert second.describe(MAN_PATH, words).scores == pytest.approx(
        first.describe(MAN_PATH, words).scores, abs=1e-5
    )


def test_extended_model_searches_base_annotations(
    successive_predictors, corpus_directory, predictor, tmp_path
):
    _, second = successive_predictors
    annotations = tmp_path / "annotations.jsonl"
    annotate(corpus_directory, annotations, predictor=predictor)
    expected = search(annotations, "a deep man", predictor=predictor)
    actual = search(annotations, "a deep man", predictor=second)
    assert [hit.audio for hit in actual] == [hit.audio for hit in expected]


def test_train_base_with_other_objective_raises(rating_table, model_directory, tmp_path):
    with pytest.raises(VoicelexError, match="leave out base"):
        train(rating_table, tmp_path, base=model_directory, objective="paper")


def test_train_does_not_average_clip_labels_by_speaker(corpus_directory, tmp_path):
    """Each speaker has one clip of each sample voice, so all the speakers' mean ratings are equal."""
    rows = ["audio,speaker,tubalike"]
    for index in range(8):
        rows.append(f"{corpus_directory}/f{index}/0.wav,actor{index},0")
        rows.append(f"{corpus_directory}/m{index}/0.wav,actor{index},1")
    (tmp_path / "table.csv").write_text("\n".join(rows))
    result = train(tmp_path / "table.csv", tmp_path / "model")
    man, woman = result.predictor.describe_batch([MAN_PATH, WOMAN_PATH], ["tubalike"])
    assert man.scores["tubalike"] > 0.65 > 0.35 > woman.scores["tubalike"]
    correlation, _ = result.figures.words["tubalike"]
    assert correlation > 0.9


@pytest.fixture(scope="module", params=[0, 1])
def random_label_result(request, clips, tmp_path_factory):
    directory = tmp_path_factory.mktemp("random")
    speakers = sorted({clip.speaker for clip in clips})
    words = [f"w{index}" for index in range(30)]
    rating_rows = np.random.default_rng(request.param).integers(1, 6, (len(speakers), len(words)))
    ratings = dict(zip(speakers, rating_rows, strict=True))
    table = write_table(directory / "table.csv", clips, words, lambda clip: ratings[clip.speaker])
    return train(table, directory / "model"), words


def test_random_labels_give_negative_correlations_too(random_label_result):
    result, _ = random_label_result
    assert result.figures.values["r low"] < 0
    assert np.mean([correlation < 0 for correlation, _ in result.figures.words.values()]) > 0.3


def test_random_labels_give_scores_near_one_half(random_label_result):
    result, words = random_label_result
    scores = np.array(list(result.predictor.describe(MAN_PATH, words).scores.values()))
    assert np.abs(scores - 0.5).mean() < 0.1


def test_word_without_test_ratings_keeps_cross_validated_correlation(clips, tmp_path):
    def get_cells(clip):
        if clip.pitch_rank in (2, 5):
            return ["test", int(clip.is_male), ""]
        return ["train", int(clip.is_male), int(not clip.is_male)]

    table = write_table(tmp_path / "table.csv", clips, ["split", "tubalike", "flutelike"], get_cells)
    result = train(table, tmp_path / "model")
    assert list(result.figures.words) == ["tubalike"]
    assert "flutelike" in result.figures.method
    assert result.predictor.explain("flutelike").reliability > 0.8


def test_train_from_scratch_keeps_only_new_words(rating_table, tmp_path):
    arguments = ["train", str(rating_table), "-o", str(tmp_path), "--from-scratch", "--columns", "tubalike"]
    assert main(arguments) == 0
    trained = AttributePredictor.from_pretrained(tmp_path)
    assert trained.words == ("tubalike",)
    assert trained.describe(MAN_PATH).age_years is None


@pytest.fixture(scope="module")
def sparse_table(clips, tmp_path_factory):
    """Ratings in which only three speakers have *rare*, and only one differs from the others in *raspy*."""

    def get_cells(clip):
        rare = clip.path.stem if clip.speaker in ("f0", "f1", "f2") else ""
        return [clip.pitch_rank, rare, int(clip.speaker == "m1")]

    table_path = tmp_path_factory.mktemp("labels") / "table.csv"
    return write_table(table_path, clips, ["lofty", "rare", "raspy"], get_cells)


def test_train_excludes_and_reports_unlearnable_words(sparse_table, predictor, tmp_path):
    result = train(sparse_table, tmp_path)
    assert result.predictor.words == (*predictor.words, "lofty")
    assert "rated for 3" in result.columns["the word rare"]
    assert "fewer than 3" in result.columns["the word raspy"]
    assert result.predictor.explain("raspy") == predictor.explain("raspy")


def test_closed_set_with_missing_ratings_raises(sparse_table, tmp_path):
    with pytest.raises(VoicelexError, match="Only the default objective accepts missing ratings"):
        train(sparse_table, tmp_path, objective="closed-set")


def test_train_without_learnable_word_raises(clips, tmp_path):
    table = write_table(
        tmp_path / "table.csv", clips, ["words"], lambda clip: ["tubalike" if clip.is_male else ""]
    )
    with pytest.raises(VoicelexError, match=r"no word can be learned.*write none"):
        train(table, tmp_path / "model")


def test_embedding_count_mismatch_preserves_labels_of_other_speakers(tmp_path):
    rng = np.random.default_rng(0)
    rows = ["audio,speaker,loud"]
    embeddings = {}
    for speaker in "abcdefgh":
        rows += [f"{speaker}-0.wav,{speaker},0", f"{speaker}-1.wav,{speaker},1"]
        embeddings[speaker] = rng.normal([[1, 0, 1], [0, 1, 1]], 0.1)
    embeddings["a"] = embeddings["a"][:1]
    (tmp_path / "table.csv").write_text("\n".join(rows))
    result = train(tmp_path / "table.csv", tmp_path / "model", embeddings=embeddings)
    assert result.figures.values["r"] > 0.8


def test_evaluate_refit_with_only_test_speakers_fails(clips, tmp_path, capsys):
    table = write_table(
        tmp_path / "table.csv", clips, ["split", "lofty"], lambda clip: ["test", clip.pitch_rank]
    )
    assert main(["evaluate", str(table), "--refit"]) == 1
    assert "0 speakers outside the test split" in capsys.readouterr().err


@pytest.fixture(scope="module")
def reversed_table(clips, tmp_path_factory):
    """The opposite of the training ratings of *tubalike*, for 24 speakers, of whom 8 keep their names."""
    renamed_clips = [
        clip._replace(speaker=clip.speaker + clip.path.stem) if clip.pitch_rank > 3 else clip
        for clip in clips
    ]
    table_path = tmp_path_factory.mktemp("labels") / "table.csv"
    return write_table(table_path, renamed_clips, ["tubalike"], lambda clip: [int(not clip.is_male)])


def run_evaluate_command(table, model_directory, capsys, *options):
    assert main(["evaluate", str(table), "--model", str(model_directory), "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)


def test_evaluate_uses_saved_head(reversed_table, model_directory, capsys):
    metrics = run_evaluate_command(reversed_table, model_directory, capsys)
    assert metrics["values"]["r"] < -0.9
    assert "as it is" in metrics["method"]
    assert not [name for name in metrics["values"] if "sex" in name]


def test_evaluate_refit_fits_new_heads(reversed_table, model_directory, capsys):
    metrics = run_evaluate_command(reversed_table, model_directory, capsys, "--refit")
    assert metrics["values"]["r"] > 0.9
