import pytest

from voicelex.diarization.rttm import assign_file_ids


@pytest.mark.parametrize(
    "expected_ids",
    [
        {"a/call.wav": "call", "a/team meeting.flac": "team_meeting"},
        {"data/a/call.wav": "a_call", "data/b/call.wav": "b_call", "data/c/other.wav": "other"},
        {"call.wav": "call.wav", "call.flac": "call.flac"},
        {"a/call.wav": "a_call", "b/call.wav": "b_call", "a_call.wav": "a_call_2"},
        {"call.wav": "call", "./call.wav": "call"},
        {"\x1b[2Jcall\n\udce9.wav": "_[2Jcall__"},
    ],
)
def test_assign_file_ids_gives_distinct_printable_ids(expected_ids):
    assert assign_file_ids(list(expected_ids)) == expected_ids
