"""Tests of `read_corpus` on directories and text manifests."""

import gzip
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from tests.manifests.support import write_json_lines
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import VoicelexError
from voicelex.audio.source import Clip
from voicelex.audio.windows import read_samples
from voicelex.manifests.reader import read_corpus


def get_segment(entry):
    """Return the entry's clip in a form that compares equal to a directly constructed Clip."""
    return replace(entry.clip, require_full_duration=False)


def test_audiofolder_matches_datasets_library(tmp_path):
    import datasets

    splits = ("test", "train")
    for split in splits:
        directory = tmp_path / "data" / split
        directory.mkdir(parents=True)
        shutil.copy(MAN_PATH, directory / "a, b.flac")
        (directory / "metadata.csv").write_text(f'file_name,text\n"a, b.flac","say ""{split}"""\n')

    dataset = datasets.load_dataset("audiofolder", data_dir=str(tmp_path / "data"), streaming=True)
    expected = []
    for split in splits:
        (row,) = next(iter(dataset[split].with_format("arrow"))).to_pylist()
        expected.append((row["audio"]["path"], row["text"]))
    assert [(entry.clip.audio, entry.columns["text"]) for entry in read_corpus(tmp_path)] == expected


def test_ljspeech_has_no_header_or_quoting(tmp_path):
    (tmp_path / "wavs").mkdir()
    (tmp_path / "metadata.csv").write_text('LJ1|"Open, he said|open\nLJ2|b|b\n')
    entry, _ = read_corpus(tmp_path)
    assert entry.clip.audio == str(tmp_path / "wavs/LJ1.wav")
    assert entry.columns["text"] == '"Open, he said'


def test_nemo_rows_select_segments(tmp_path):
    rows = [
        {"audio_filepath": "a.wav", "offset": 1, "duration": 2.5, "speaker": 7},
        {"audio_filepath": MAN_PATH, "duration": 3},
    ]
    write_json_lines(tmp_path / "m.json", rows)
    with_offset, without_offset = read_corpus(tmp_path / "m.json")
    assert get_segment(with_offset) == Clip(str(tmp_path / "a.wav"), 1, 2.5)
    assert with_offset.speaker == "7"
    assert get_segment(without_offset) == Clip(MAN_PATH, 0, 3)


def test_row_without_audio_gives_error_entry(tmp_path):
    write_json_lines(tmp_path / "m.json", [{"audio_filepath": MAN_PATH}, {"text": "?"}])
    _, entry = read_corpus(tmp_path / "m.json")
    assert "no audio" in entry.error_message


@pytest.mark.parametrize(
    ("row", "start", "duration", "channel"),
    [
        ({"audio": "a", "start": None, "end": 3, "channel": 1.0}, 0, 3, 1),
        ({"audio": "a", "start": 1, "end": -1, "channel": "BBC"}, 1, None, None),
        ({"audio": "a", "duration": 4_000}, 0, None, None),
        ({"audio_filepath": "a", "offset": 1, "duration": 3, "start": 10, "end": 13}, 1, 3, None),
        ({"audio_filename": "a", "duration": -1}, 0, None, None),
    ],
)
def test_row_selects_segment_and_channel(tmp_path, row, start, duration, channel):
    (tmp_path / "m.jsonl.gz").write_bytes(gzip.compress(json.dumps(row).encode()))
    (entry,) = read_corpus(tmp_path / "m.jsonl.gz")
    assert get_segment(entry) == Clip(str(tmp_path / "a"), start=start, duration=duration, channel=channel)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start_time,end_time", "1.5,4"),
        ("begin,end", "1.5,4"),
        ("begin_time,end_time", "1.5,4"),
        ("onset,offset", "1.5,4"),
        ("Start (s),End (s)", "1.5,4"),
        ("startTime,endTime", "1.5,4"),
        ("start_ms,end_ms", "1500,4000"),
        ("offset,duration", "1.5,2.5"),
        ("start,end", "00:00:01.5,0:04"),
        ("duration,start,stop", "8.1,24000,64000"),
        ("turn_start,turn_end", "1.5,4"),
        ("from,to", "1.5,4"),
        ("start_offset,end_offset", "1.5,4"),
        ("startMs,endMs", "1500,4000"),
        ("audio_file,duration,start,end", ",2.5,1.5,4"),
        ("start_date,end_date,start,end", "May,June,1.5,4"),
    ],
)
def test_time_columns_accept_common_names(tmp_path, header, cells):
    (tmp_path / "m.csv").write_text(f"File Path,{header}\n{MAN_PATH},{cells}\n")
    (entry,) = read_corpus(tmp_path / "m.csv")
    assert entry.error_message is None
    assert (entry.clip.start, entry.clip.duration) == (1.5, 2.5)


@pytest.mark.parametrize("header", ["start_sample,end_sample", "start,begin", "start_frame,text"])
def test_ambiguous_time_column_error_mentions_column(tmp_path, header):
    (tmp_path / "m.csv").write_text(f"wav_path,{header}\na.wav,1,2\n")
    with pytest.raises(VoicelexError, match=header.split(",")[0]):
        list(read_corpus(tmp_path / "m.csv"))


def test_common_voice_has_no_quoting(tmp_path):
    audio_path = tmp_path / "clips/a.mp3"
    audio_path.parent.mkdir()
    audio_path.touch()
    (tmp_path / "validated.tsv").write_text('client_id\tpath\tsentence\nx\ta.mp3\t"Hi\ny\ta.mp3\tBye"\n')
    rows = [(entry.speaker, entry.clip.audio, entry.columns["sentence"]) for entry in read_corpus(tmp_path)]
    assert rows == [("x", str(audio_path), '"Hi'), ("y", str(audio_path), 'Bye"')]


def test_tsv_unquotes_only_fully_enclosed_cells(tmp_path):
    literal_texts = ['"It was late', "and dark when", 'we left."', '"Hello," she said']
    cells = [*literal_texts, '"saved ""by"" a spreadsheet"']
    lines = [f"{index}.wav\t{cell}" for index, cell in enumerate(cells)]
    (tmp_path / "m.tsv").write_text("\n".join(["audio\ttext", *lines]))
    texts = [entry.columns["text"] for entry in read_corpus(tmp_path / "m.tsv")]
    assert texts == [*literal_texts, 'saved "by" a spreadsheet']


@pytest.fixture
def kaldi_entries(tmp_path):
    """The entries of a Kaldi data directory in `tmp_path`, by utterance id."""
    (tmp_path / "wav.scp").write_text(f"r1 {MAN_PATH}\nr2 touch {tmp_path}/executed |\n")
    (tmp_path / "segments").write_text("bounded r1 1.5 4\ncommand r2 0 1\nunknown r9 0 1\nopen r1 2 -1\n")
    (tmp_path / "utt2spk").write_text("bounded ann\n")
    return {entry.columns["id"]: entry for entry in read_corpus(tmp_path)}


def test_kaldi_reads_segments_and_speakers(kaldi_entries):
    assert list(kaldi_entries) == ["bounded", "command", "unknown", "open"]
    assert get_segment(kaldi_entries["bounded"]) == Clip(MAN_PATH, 1.5, 2.5)
    assert kaldi_entries["bounded"].speaker == "ann"
    assert kaldi_entries["open"].clip == Clip(MAN_PATH, 2)


def test_kaldi_commands_are_not_executed(kaldi_entries, tmp_path):
    assert "never run" in kaldi_entries["command"].error_message
    assert not (tmp_path / "executed").exists()


def test_kaldi_unknown_recording_gives_error_entry(kaldi_entries):
    assert "wav.scp" in kaldi_entries["unknown"].error_message


def read_two_file_lhotse_cut(directory, channel):
    """Read a cut of a recording whose channels 0 and 1 are in separate files."""
    sources = [
        {"type": "file", "channels": [0], "source": MAN_PATH},
        {"type": "file", "channels": [1], "source": WOMAN_PATH},
    ]
    recording = {"id": "meeting", "sources": sources, "duration": 5}
    cut = {"id": "c", "duration": 5, "channel": channel, "recording": recording}
    write_json_lines(directory / "cuts.jsonl", [cut])
    (entry,) = read_corpus(directory / "cuts.jsonl")
    return entry


def test_lhotse_channel_selects_its_file(tmp_path):
    entry = read_two_file_lhotse_cut(tmp_path, channel=1)
    assert entry.error_message is None
    assert get_segment(entry) == Clip(WOMAN_PATH, 0, 5)


def test_lhotse_channels_in_multiple_files_give_error_entry(tmp_path):
    assert "several files" in read_two_file_lhotse_cut(tmp_path, channel=[0, 1]).error_message


@pytest.mark.parametrize("manifest_name", ["cuts", "supervisions"])
def test_lhotse_samples_match_lhotse_library(tmp_path, man_samples, woman_samples, manifest_name):
    from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet

    stereo_samples = np.column_stack([man_samples[: len(woman_samples)], woman_samples])
    soundfile.write(tmp_path / "call.wav", stereo_samples, 16_000)
    recordings = RecordingSet.from_recordings([Recording.from_file(tmp_path / "call.wav")])
    supervisions = SupervisionSet.from_segments(
        [SupervisionSegment("s", "call", start=2.0, duration=3.0, channel=1, speaker="ann", text="hi")]
    )
    cuts = CutSet.from_manifests(recordings, supervisions).to_eager().truncate(7.0, "end")
    for name, manifest in {"recordings": recordings, "supervisions": supervisions, "cuts": cuts}.items():
        manifest.to_file(tmp_path / f"{name}.jsonl.gz")

    (entry,) = read_corpus(tmp_path / f"{manifest_name}.jsonl.gz")
    (expected_samples,) = recordings[0].load_audio(channels=1, offset=2.0, duration=3.0)
    assert (entry.speaker, entry.columns["text"]) == ("ann", "hi")
    assert read_samples(entry.clip, 30) == pytest.approx(expected_samples, abs=1e-4)


def test_lhotse_json_list_resolves_paths_in_audios_directory(tmp_path):
    audio_path = tmp_path / "audios/a.mp3"
    audio_path.parent.mkdir()
    audio_path.touch()
    recording = {"id": "a", "sources": [{"type": "file", "channels": [0], "source": "a.mp3"}], "duration": 5}
    document = json.dumps([recording] * 2, indent=2)
    (tmp_path / "recordings.json.gz").write_bytes(gzip.compress(document.encode()))
    assert [entry.clip.audio for entry in read_corpus(tmp_path)] == [str(audio_path)] * 2


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("m.xlsx", b"PK\x03\x04\xff", "a spreadsheet"),
        ("m.tar", b"\xff" * 999, "as a tar file"),
        ("m.jsonl", b'{"audio":' + b"[" * 100_000, "JSON object"),
    ],
    ids=["xlsx", "tar", "nested"],
)
def test_invalid_manifest_error_mentions_format(tmp_path, file_name, content, message):
    (tmp_path / file_name).write_bytes(content)
    with pytest.raises(VoicelexError, match=message):
        list(read_corpus(tmp_path / file_name))
