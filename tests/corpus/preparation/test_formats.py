"""Each manifest format loads in its own tool, and in voicelex."""

import csv
import shutil
import sys
from itertools import cycle
from types import SimpleNamespace

import datasets
import lhotse
import pytest
import soundfile
from lhotse.recipes import prepare_ljspeech

from tests.corpus.preparation.support import list_clip_files, read_json_lines
from tests.support import MAN_PATH
from voicelex.manifests.reader import read_corpus

AWKWARD_TEXT = '"Grüße | 你好," she said, and left a backslash \\ and one more " in the sentence.'


@pytest.fixture
def export_dataset(run_prepare, raw_directory, stub_whisper):
    """A function that prepares recordings with awkward names and transcripts, and returns the clip count."""
    (raw_directory / "dialogue.wav").rename(raw_directory / 'test|"call", é 1.wav')
    shutil.copy(MAN_PATH, raw_directory / "训练.flac")
    stub_whisper.texts = cycle([AWKWARD_TEXT])
    return lambda dataset_format: run_prepare(format=dataset_format, transcripts=True).clips


def test_audiofolder_loads_in_datasets(export_dataset, output_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    # `datasets` imports this encoder, which needs FFmpeg's shared libraries, but does not use it for a path.
    monkeypatch.setitem(sys.modules, "torchcodec.encoders", SimpleNamespace(AudioEncoder=None))
    clip_count = export_dataset("audiofolder")
    splits = datasets.load_dataset("audiofolder", data_dir=str(output_directory), cache_dir=str(tmp_path))
    assert list(splits) == ["train"]
    rows = list(splits["train"].cast_column("audio", datasets.Audio(decode=False)))
    assert len(rows) == clip_count
    assert rows[0].keys() >= {"description", "speaker", "source", "source_start", "source_end", "scores"}
    assert rows[0]["text"] == AWKWARD_TEXT
    assert soundfile.info(rows[0]["audio"]["path"]).duration == pytest.approx(rows[0]["duration"])


def test_lhotse_cuts_load_and_validate(export_dataset, output_directory):
    clip_count = export_dataset("lhotse")
    cuts = lhotse.CutSet.from_file(output_directory / "cuts.jsonl.gz").to_eager()
    lhotse.validate(cuts, read_data=True)
    assert len(cuts) == clip_count
    assert cuts.speakers == {"speaker_1", "speaker_2"}
    supervision = cuts[0].supervisions[0]
    assert supervision.text == AWKWARD_TEXT
    assert supervision.description


def test_ljspeech_loads_in_lhotse_recipe(export_dataset, output_directory):
    clip_count = export_dataset("ljspeech")
    (manifests,) = prepare_ljspeech(output_directory).values()
    expected_text = "“Grüße 你好,” she said, and left a backslash \\ and one more “ in the sentence."
    assert [supervision.text for supervision in manifests["supervisions"]] == [expected_text] * clip_count


def test_ljspeech_survives_csv_quoting(export_dataset, output_directory):
    clip_count = export_dataset("ljspeech")
    with (output_directory / "metadata.csv").open(encoding="utf-8") as file:
        assert list(map(len, csv.reader(file, delimiter="|"))) == [3] * clip_count


def test_nemo_manifest_has_absolute_paths_and_speaker_indices(export_dataset, output_directory):
    export_dataset("nemo")
    rows = read_json_lines(output_directory / "manifest.json")
    assert {(row["speaker"], row["speaker_name"]) for row in rows} == {(0, "speaker_1"), (1, "speaker_2")}
    assert all(soundfile.info(row["audio_filepath"]).duration == row["duration"] for row in rows)


def test_nemo_manifest_loads_in_nemo(export_dataset, output_directory):
    manifest = pytest.importorskip(
        "nemo.collections.common.parts.preprocessing.manifest", reason="needs NeMo"
    )
    clip_count = export_dataset("nemo")
    items = list(manifest.item_iter(str(output_directory / "manifest.json")))
    assert [item["text"] for item in items] == [AWKWARD_TEXT] * clip_count


@pytest.mark.parametrize(
    ("dataset_format", "name"),
    [("audiofolder", ""), ("lhotse", ""), ("ljspeech", ""), ("nemo", "manifest.json")],
)
def test_dataset_is_read_back_as_whole_clips(export_dataset, output_directory, dataset_format, name):
    export_dataset(dataset_format)
    clips = [entry.clip for entry in read_corpus(output_directory / name)]
    assert sorted(clip.audio for clip in clips) == [
        str(output_directory / file_name) for file_name in list_clip_files(output_directory)
    ]
    assert all(clip.start == 0 and not clip.channel for clip in clips)


def test_rejected_table_is_a_manifest_of_segments(run_prepare, output_directory, raw_directory):
    run_prepare(keep="a woman")
    entry = list(read_corpus(output_directory / "rejected.csv"))[-1]
    assert entry.clip.audio == str(raw_directory / "dialogue.wav")
    assert entry.clip.start > 5
    assert entry.columns["reason"] == "low match"
