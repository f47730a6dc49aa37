"""The options of `voicelex train`, and its protection of an existing model."""

import pytest


@pytest.fixture
def write_table(corpus_directory, tmp_path):
    """A function that writes a table which rates one word, with paths relative to `corpus_directory`."""

    def write_word_table(word):
        rows = [f"audio,speaker,{word}"]
        for speaker in ("f0", "f1", "f2", "m0", "m1", "m2"):
            rows.append(f"{speaker}/0.wav,{speaker},{int(speaker.startswith('m'))}")
        table_path = tmp_path / f"{word}.csv"
        table_path.write_text("\n".join(rows))
        return table_path

    return write_word_table


def test_train_replaces_only_a_model_of_the_same_data(cli, write_table, corpus_directory, tmp_path):
    options = ["-o", "model", "--from-scratch", "--audio-root", corpus_directory]
    cli("train", write_table("tubalike"), *options)
    cli("train", write_table("tubalike"), *options)
    weights = (tmp_path / "model" / "model.safetensors").read_bytes()
    assert "fitted on other data" in cli("train", write_table("zippy"), *options, expected_status=1).err
    assert (tmp_path / "model" / "model.safetensors").read_bytes() == weights


@pytest.mark.parametrize("option", ["--shipped", "--sources"])
def test_train_rebuild_option_alone_fails(cli, option):
    output = cli("train", "data", "-o", "weights", option, "directory", expected_status=1)
    assert "--shipped and --sources" in output.err
