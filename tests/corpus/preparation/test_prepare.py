"""Tests of the clips that `prepare` cuts from different kinds of recording, and of its arguments."""

import shutil

import av
import numpy as np
import pytest
import soundfile
import soxr

from tests.corpus.preparation.support import list_clip_files, read_metadata, read_rejected
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.corpus import annotate, prepare
from voicelex.corpus.preparation import cutter, sections
from voicelex.errors import DataError, VocabularyError
from voicelex.training.augmentation import effects
from voicelex.training.augmentation.music import synthesize_music


@pytest.fixture(scope="module")
def dataset(predictor, dialogue_samples, woman_samples, man_samples, tmp_path_factory):
    """The directory and summary of a dataset from recordings in several formats, two with one stem."""
    raw = tmp_path_factory.mktemp("raw")
    soundfile.write(raw / "talk.wav", soxr.resample(dialogue_samples, 16_000, 44_100), 44_100)
    write_video(raw / "talk.mp4", soxr.resample(man_samples, 16_000, 48_000), 48_000)
    call = np.zeros((len(dialogue_samples), 2), np.float32)
    call[: len(woman_samples), 0] = woman_samples
    call[-len(man_samples) - 32_000 : -32_000, 1] = man_samples  # overlaps the woman by one second
    soundfile.write(raw / "call.flac", call, 16_000)
    music = synthesize_music(len(man_samples), np.random.default_rng(1))
    soundfile.write(raw / "bed.wav", effects.add_noise(man_samples, music, 8) / 2, 16_000)
    soundfile.write(raw / "silence.wav", np.zeros(32_000), 16_000)
    soundfile.write(raw / "tiny.wav", np.ones(3) / 2, 16_000)
    (raw / "corrupt.mp3").write_bytes(b"not audio")
    directory = tmp_path_factory.mktemp("dataset")
    return directory, prepare(raw, directory, transcripts=False, predictor=predictor)


def write_video(path, samples, sample_rate):
    with av.open(path, "w") as container:
        video_stream = container.add_stream("mpeg4", rate=1, width=16, height=16)
        audio_stream = container.add_stream("aac", rate=sample_rate, layout="mono")
        audio_frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        audio_frame.sample_rate = sample_rate
        for stream, frame in ((video_stream, av.VideoFrame(16, 16)), (audio_stream, audio_frame)):
            container.mux([*stream.encode(frame), *stream.encode(None)])


def select_rows(directory, source_name):
    rows = [row for row in read_metadata(directory) if row["source"].endswith(source_name)]
    assert rows
    return rows


def test_prepare_writes_exactly_the_listed_clips(dataset):
    directory, summary = dataset
    rows = read_metadata(directory)
    assert sorted(row["file_name"] for row in rows) == list_clip_files(directory)
    assert summary.clips == len(rows)
    assert all(3 <= soundfile.info(directory / row["file_name"]).duration <= 20 for row in rows)


@pytest.mark.parametrize("source_name", ["talk.wav", "call.flac"])
def test_prepare_copies_source_samples_exactly(dataset, source_name):
    directory, _ = dataset
    for row in select_rows(directory, source_name):
        source, source_rate = soundfile.read(row["source"], dtype="int16", always_2d=True)
        clip, clip_rate = soundfile.read(directory / row["file_name"], dtype="int16")
        start = round(row["source_start"] * source_rate)
        end = round(row["source_end"] * source_rate)
        assert clip_rate == source_rate
        np.testing.assert_array_equal(clip, source[start:end, row["source_channel"]])


def test_prepare_keeps_sample_rate_of_video(dataset):
    directory, summary = dataset
    assert {row["sample_rate"] for row in select_rows(directory, "talk.mp4")} == {48_000}
    assert "different sample rates (16000, 44100, 48000 Hz)" in str(summary)


def test_prepare_links_speakers_across_recordings(dataset):
    directory, summary = dataset
    pairs = {(row["speaker"], row["measures"]["pitch_hz"] > 150) for row in read_metadata(directory)}
    assert summary.speakers == len(pairs) == 2


def test_prepare_cuts_each_side_of_call_from_its_channel(dataset):
    rows = select_rows(dataset[0], "call.flac")
    assert {(row["source_channel"], row["speaker"]) for row in rows} == {(0, "speaker_1"), (1, "speaker_2")}


def test_prepare_columns_match_description_of_clip_file(dataset, predictor):
    directory, _ = dataset
    row = select_rows(directory, "call.flac")[0]
    description = predictor.describe(directory / row["file_name"])
    assert row["scores"] == pytest.approx(description.scores, abs=2e-3)
    assert row["description"] == description.to_prompt()


def test_prepare_lists_rejected_recordings_with_reasons(dataset):
    directory, summary = dataset
    rejected = read_rejected(directory)
    reasons = {(row["audio"].rpartition("/")[2], row["reason"]) for row in rejected}
    assert reasons >= {("bed.wav", "music"), ("silence.wav", "no speech"), ("corrupt.mp3", "error")}
    assert not any(row["source"].endswith("bed.wav") for row in read_metadata(directory))
    assert summary.errors == 1


def test_prepare_summary_accounts_for_all_hours(run_prepare, dialogue_samples):
    summary = run_prepare(keep="a man")
    assert summary.hours_in == pytest.approx(len(dialogue_samples) / 16_000 / 3_600)
    assert summary.hours_kept + sum(summary.hours_lost.values()) == pytest.approx(summary.hours_in)
    assert "lost: low match" in str(summary)


def test_prepare_keep_selects_matching_speaker(run_prepare, output_directory, woman_samples):
    assert run_prepare(keep="a woman").speakers == 1
    assert all(row["source_start"] < len(woman_samples) / 16_000 for row in read_metadata(output_directory))


def test_prepare_resamples_without_clipping(run_prepare, raw_directory, output_directory, man_samples):
    soundfile.write(raw_directory / "dialogue.wav", 3 * man_samples / man_samples.max(), 16_000, "FLOAT")
    assert run_prepare(sample_rate=24_000).sample_rates == (24_000,)
    for row in read_metadata(output_directory):
        samples, sample_rate = soundfile.read(output_directory / row["file_name"])
        assert len(samples) / sample_rate == pytest.approx(row["source_end"] - row["source_start"])
        assert np.count_nonzero(np.abs(samples) > 0.999) <= 2


@pytest.mark.parametrize("thread_count", [1, 2])
def test_prepare_links_speakers_across_sections(
    run_prepare, raw_directory, output_directory, dialogue_samples, monkeypatch, thread_count
):
    monkeypatch.setattr(cutter, "get_worker_count", lambda: thread_count)
    monkeypatch.setattr(sections, "_SECTION_SECONDS", 25)
    samples = np.tile(np.pad(dialogue_samples, (0, 16_000)), 3)
    soundfile.write(raw_directory / "dialogue.wav", samples, 16_000)
    summary = run_prepare()
    assert summary.speakers == 2
    assert summary.hours_kept > 0.7 * summary.hours_in
    starts = [row["source_start"] for row in read_metadata(output_directory)]
    assert starts == sorted(starts)


def test_prepare_reads_manifest_segments_speakers_and_columns(run_prepare, tmp_path, output_directory):
    manifest = tmp_path / "list.csv"
    manifest.write_text(f"audio,start,end,name,text\n{MAN_PATH},2,-1,Bob,old\n{WOMAN_PATH},0,-1,Ann,\n")
    run_prepare(source=manifest, speaker="name")
    rows = read_metadata(output_directory)
    assert {(row["speaker"], row["input_text"]) for row in rows} == {("Bob", "old"), ("Ann", "")}
    assert rows[0]["source_start"] >= 2


def test_prepare_does_not_take_directory_for_speaker(run_prepare, raw_directory, output_directory):
    (raw_directory / "show").mkdir()
    shutil.move(raw_directory / "dialogue.wav", raw_directory / "show")
    assert run_prepare().speakers == 2
    assert read_metadata(output_directory)[0]["input_speaker"] == "show"


def test_prepare_jobs_match_single_process(run_prepare, raw_directory, output_directory, tmp_path):
    shutil.copy(MAN_PATH, raw_directory)
    run_prepare()
    run_prepare(output_directory=tmp_path / "parallel", jobs=2)
    assert list_clip_files(tmp_path / "parallel") == list_clip_files(output_directory)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"min_seconds": 25}, "min_seconds.* less than max_seconds"),
        ({"max_seconds": 60}, "max_seconds.* is 60"),
        ({"min_mos": float("nan")}, "min_mos.* is nan"),
        ({"sample_rate": 22.05}, "sample_rate.* is 22.05"),
        ({"format": "kaldi"}, "format is 'kaldi'"),
        ({"format": "ljspeech"}, "needs transcripts"),
        ({"jobs": 0}, "jobs is 0"),
    ],
)
def test_prepare_invalid_argument_raises(run_prepare, output_directory, options, expected_message):
    with pytest.raises(DataError, match=expected_message):
        run_prepare(**options)
    assert not output_directory.exists()


def test_prepare_unusable_prompt_raises(run_prepare):
    with pytest.raises(VocabularyError):
        run_prepare(keep="the")


def test_annotate_points_to_prepare_for_long_conversation(predictor, dialogue_samples, tmp_path):
    soundfile.write(tmp_path / "long.wav", np.tile(dialogue_samples, 2), 16_000)
    soundfile.write(tmp_path / "short.wav", dialogue_samples[80_000:-80_000], 16_000)
    summary = annotate(tmp_path, tmp_path / "voices.jsonl", predictor=predictor)
    assert (summary.several_speakers, summary.long_conversations) == (2, 1)
    assert "voicelex prepare" in str(summary)
