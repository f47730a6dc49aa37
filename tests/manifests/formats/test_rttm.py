"""Tests of RTTM as a manifest."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.manifests.support import create_empty_files, read_manifest_text
from voicelex import VoicelexError
from voicelex.diarization.rttm import assign_file_ids, format_rttm_lines

TURN = "SPEAKER call 1 0.5 2 <NA> <NA> ann <NA> <NA>\n"


def test_rttm_turn_selects_segment_and_speaker(tmp_path):
    create_empty_files(tmp_path, ["audio/call.flac"])
    text = f";; comment\nSPKR-INFO call 1 <NA> <NA> <NA> unknown ann\n{TURN}{TURN.replace('call', 'gone')}"
    entry, missing_entry = read_manifest_text(tmp_path, text, "a.rttm", speaker="label")
    clip = entry.clip
    assert (clip.audio, clip.start, clip.duration) == (str(tmp_path / "audio/call.flac"), 0.5, 2)
    assert (clip.channel, entry.speaker) == (None, "ann")
    assert "is named 'gone'" in missing_entry.error_message


def test_written_rttm_reads_back(tmp_path):
    channels_by_path = {str(tmp_path / "a/my call.wav"): [None], str(tmp_path / "b/my call.wav"): [0, 1]}
    create_empty_files(tmp_path, channels_by_path)
    lines = []
    for path, file_id in assign_file_ids(list(channels_by_path)).items():
        speakers = [SimpleNamespace(turns=[(1, 2)], channel=channel) for channel in channels_by_path[path]]
        lines += format_rttm_lines(speakers, file_id=file_id)
    entries = read_manifest_text(tmp_path, "\n".join(lines), "a.rttm")
    assert [(Path(entry.clip.audio).parent.name, entry.clip.channel, entry.speaker) for entry in entries] == [
        ("a", None, "a_my_call/talker_1"),
        ("b", 0, "b_my_call/talker_1"),
        ("b", 1, "b_my_call/talker_2"),
    ]


@pytest.mark.parametrize("audio_paths", [[], ["a/call.wav", "b/call.wav"]])
def test_rttm_without_unique_audio_error_mentions_option(tmp_path, audio_paths):
    create_empty_files(tmp_path, audio_paths)
    with pytest.raises(VoicelexError, match="--audio-root"):
        read_manifest_text(tmp_path, TURN, "a.rttm")
