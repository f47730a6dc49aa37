from tests.datasets.source_files import write_source_index
from voicelex.datasets.corpora.ami import read_ami

RTTM = """\
SPEAKER first 1 0.5 1.0 <NA> <NA> MÉO069 <NA> <NA>
SPEAKER second 1 0.0 3.0 <NA> <NA> MÉO069 <NA> <NA>
SPEAKER first 1 1.0 2.0 <NA> <NA> FEE078 <NA> <NA>
SPEAKER first 1 4.0 0.25 <NA> <NA> MÉO069 <NA> <NA>
"""


def test_read_ami_groups_turns_by_recording_and_speaker(tmp_path):
    rows = [{"audio_blob": name, "recording": name, "rttm_blob": "turns"} for name in ("first", "second")]
    write_source_index(tmp_path / "ami", rows)
    (tmp_path / "ami" / "turns").write_text(RTTM, encoding="utf-8")
    first, second = read_ami(tmp_path)
    assert first.path == tmp_path / "ami" / "first"
    assert first.turns_by_speaker == {"MÉO069": [(0.5, 1.5), (4.0, 4.25)], "FEE078": [(1.0, 3.0)]}
    assert second.turns_by_speaker == {"MÉO069": [(0.0, 3.0)]}
