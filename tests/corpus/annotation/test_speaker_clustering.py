import pytest

from voicelex.corpus import annotate
from voicelex.corpus.annotation import speaker_clustering
from voicelex.corpus.annotation.formats import read_rows


@pytest.fixture(scope="module", params=[4_000, 2], ids=["one_batch", "three_batches"])
def clustering_batch_size(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(speaker_clustering, "_CLUSTERING_BATCH_SIZE", request.param)
        yield request.param


@pytest.fixture(scope="module")
def summary(predictor, multi_speaker_directory, clustering_batch_size, tmp_path_factory):
    output = tmp_path_factory.mktemp("clustering") / "out.jsonl"
    return annotate(multi_speaker_directory, output, predictor=predictor, cluster_speakers=True)


@pytest.fixture(scope="module")
def rows(summary):
    return list(read_rows(summary.output))


def test_clustering_names_speakers_by_first_appearance(rows):
    assert [row.get("speaker") for row in rows] == [None, "speaker_1", "speaker_1", "speaker_1", "speaker_2"]


def test_clustering_moves_existing_names_to_input_speaker(rows):
    assert rows[-1]["input_speaker"] == "both"


def test_clustering_omits_embeddings_from_output(rows):
    assert "embedding" not in rows[-1]


def test_clustering_is_reported_in_summary(summary):
    assert "2 speakers, from clustering" in str(summary)


@pytest.mark.usefixtures("clustering_batch_size")
def test_clustering_per_speaker_is_stable_across_reruns(predictor, multi_speaker_directory, tmp_path):
    output = tmp_path / "speakers.csv"
    for _ in range(2):
        annotate(
            multi_speaker_directory, output, predictor=predictor, cluster_speakers=True, per_speaker=True
        )
        assert [row["clips"] for row in read_rows(output)] == [1, 3, 1]
