"""File names cannot send commands to the terminal."""

import logging

import pytest

from voicelex.cli.main import main
from voicelex.cli.output import EscapingFormatter, print_path

FILE_NAME = "\x1b[2Jclip.wav"
ESCAPED_FILE_NAME = r"\x1b[2Jclip.wav"


def test_escaping_formatter_escapes_file_name():
    record = logging.makeLogRecord({"msg": "left out:\n%s", "args": (FILE_NAME,)})
    assert EscapingFormatter().format(record) == f"left out:\n{ESCAPED_FILE_NAME}"


def test_print_path_escapes_file_name(capsys):
    print_path(FILE_NAME)
    assert capsys.readouterr().out == f"{ESCAPED_FILE_NAME}\n"


def test_usage_error_escapes_file_name(capsys):
    with pytest.raises(SystemExit):
        main(["match", "a.wav", "b.wav", FILE_NAME])
    assert ESCAPED_FILE_NAME in capsys.readouterr().err
