"""An output is complete or absent, keeps its permissions and links, and never replaces a user's content."""

import os
import stat

import pytest

from voicelex import VoicelexError
from voicelex.atomic_io import OutputType, lock_output, write_atomically

NOTE_OUTPUT = OutputType("a note", (".txt",), lambda path: path.read_text().startswith("generated"))


def write_note(path, text="generated again"):
    with NOTE_OUTPUT.write_file(path) as temporary_path:
        temporary_path.write_text(text)
    return path


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def note_path(tmp_path):
    return write_note(tmp_path / "note.txt", "generated")


def test_write_atomically_exception_preserves_file(note_path):
    with pytest.raises(KeyboardInterrupt), write_atomically(note_path) as temporary_path:
        temporary_path.write_text("incomplete")
        raise KeyboardInterrupt
    assert note_path.read_text() == "generated"
    assert list(note_path.parent.iterdir()) == [note_path]


def test_write_atomically_concurrent_writers_do_not_share_file(note_path):
    with write_atomically(note_path) as temporary_path:
        temporary_path.write_text("generated first")
        write_note(note_path, "generated second")
    assert note_path.read_text() == "generated first"


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_write_atomically_preserves_mode_during_and_after_write(note_path, mode):
    note_path.chmod(mode)
    with write_atomically(note_path) as temporary_path:
        assert get_mode(temporary_path) == mode
    assert get_mode(note_path) == mode


def test_write_file_new_file_has_default_mode(note_path, tmp_path):
    (tmp_path / "reference").touch()
    assert get_mode(note_path) == get_mode(tmp_path / "reference")


@pytest.mark.parametrize("target_name", ["note.txt", "absent.txt"])
def test_write_file_follows_symbolic_link(note_path, target_name):
    link = note_path.with_name("link.txt")
    link.symlink_to(target_name)
    assert write_note(link).is_symlink()
    assert note_path.with_name(target_name).read_text() == "generated again"


def test_write_file_accepts_longest_file_name(tmp_path):
    assert write_note(tmp_path / f"{'n' * 251}.txt").read_text() == "generated again"


def test_write_file_does_not_replace_user_content(note_path):
    note_path.write_text("user's text")
    with pytest.raises(VoicelexError, match="is not a note that voicelex generated"):
        write_note(note_path)
    assert note_path.read_text() == "user's text"


def test_write_file_does_not_replace_read_only_file(note_path):
    note_path.chmod(0o444)
    if os.access(note_path, os.W_OK):
        pytest.skip("root can write any file")
    with pytest.raises(VoicelexError, match="Read-only"):
        write_note(note_path)


@pytest.mark.parametrize("create", [os.mkfifo, os.mkdir])
def test_write_file_does_not_replace_special_file(tmp_path, create):
    create(tmp_path / "note.txt")
    with pytest.raises(VoicelexError, match="not a regular file"):
        write_note(tmp_path / "note.txt")


def test_lock_output_excludes_writer_through_symbolic_link(note_path):
    link = note_path.with_name("link.txt")
    link.symlink_to(note_path)
    with (
        lock_output(note_path, wait=False),
        pytest.raises(VoicelexError, match="another run"),
        lock_output(link, wait=False),
    ):
        pass


def test_lock_output_deletes_temporary_file_of_killed_writer(note_path):
    unfinished_write = write_atomically(note_path)
    unfinished_write.__enter__()
    with lock_output(note_path, wait=False):
        pass
    assert list(note_path.parent.iterdir()) == [note_path]
