import pytest

from voicelex.cli.main import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """A function that runs `voicelex` in `tmp_path`, checks the exit status, and returns the output."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, expected_status=0):
        status = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert status == expected_status, output.err
        return output

    return run_command
