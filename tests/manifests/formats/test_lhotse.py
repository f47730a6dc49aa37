"""Tests that Lhotse cuts select the samples that Lhotse itself loads."""

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Recording, SupervisionSegment

from voicelex.audio.windows import read_samples
from voicelex.manifests.reader import read_corpus

OVERLAPPING_TURNS = [(0, 3), (2, 3), (2.5, 1), (6, 1.5)]  # start and duration


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Eight seconds of three positively correlated channels, so that they mix to their mean."""
    noise = np.random.default_rng(0).normal(0, 0.05, (128_000, 4))
    path = tmp_path_factory.mktemp("lhotse") / "meeting.wav"
    soundfile.write(path, noise[:, :3] + noise[:, 3:], 16_000)
    return Recording.from_file(path)


def create_cut(recording, turns):
    cut = recording.to_cut()
    cut.supervisions = [
        SupervisionSegment(f"s{index}", recording.id, start, duration, channel=[0, 1, 2], speaker=f"p{index}")
        for index, (start, duration) in enumerate(turns)
    ]
    return cut


def read_cuts(directory, cuts):
    CutSet.from_cuts(cuts).to_file(directory / "cuts.jsonl")
    return list(read_corpus(directory / "cuts.jsonl"))


def assert_same_samples(entries, cuts):
    for entry, cut in zip(entries, cuts, strict=True):
        np.testing.assert_allclose(read_samples(entry.clip, 30), cut.load_audio().mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("turns", [[], [(0, 8)]])
@pytest.mark.parametrize("channels", [[1, 2], [2], [0, 1, 2]])
def test_cut_with_channels_matches_lhotse(tmp_path, recording, turns, channels):
    cuts = [create_cut(recording, turns).with_channels(channels)]
    assert_same_samples(read_cuts(tmp_path, cuts), cuts)


@pytest.mark.parametrize("options", [None, {}, {"min_duration": 4}, {"keep_overlapping": False}])
def test_overlapping_supervisions_are_read_once(tmp_path, recording, options):
    cut = create_cut(recording, OVERLAPPING_TURNS)
    entries = read_cuts(tmp_path, [cut] if options is None else cut.trim_to_supervisions(**options))
    entries.sort(key=lambda entry: entry.clip.start)
    assert [entry.speaker for entry in entries] == ["p0", "p1", "p2", "p3"]
    assert_same_samples(entries, cut.trim_to_supervisions())


def test_trimmed_cut_omits_fragments_of_other_supervisions(tmp_path, recording):
    first_cut, *_ = create_cut(recording, OVERLAPPING_TURNS).trim_to_supervisions()
    assert_same_samples(read_cuts(tmp_path, [first_cut]), [first_cut])


def test_supervision_split_across_windows_keeps_each_part(tmp_path, recording):
    entries = read_cuts(tmp_path, create_cut(recording, [(1, 6)]).cut_into_windows(4))
    assert [(entry.clip.start, entry.clip.duration) for entry in entries] == [(1, 3), (4, 3)]
