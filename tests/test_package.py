"""The package's exports, import cost and size."""

import zlib

import pytest

import voicelex
from tests.support import WOMAN_PATH, run_python
from voicelex.checkpoint.format import BUNDLED_WEIGHTS_DIRECTORY


def test_package_exports_six_names():
    assert len(voicelex.__all__) == 6
    assert all(getattr(voicelex, name) for name in voicelex.__all__)


def test_package_unknown_attribute_raises():
    with pytest.raises(AttributeError):
        _ = voicelex.missing


def test_cli_help_does_not_import_torch():
    code = """
import sys
from voicelex.cli.main import build_parser

build_parser().format_help()
print("torch" in sys.modules)
"""
    assert run_python(code).strip() == "False"


def test_describe_runs_offline_without_heavy_imports_or_global_changes(tmp_path):
    code = """
import sys
import torch

def get_global_state():
    return torch.get_num_threads(), torch.is_grad_enabled(), torch.get_rng_state().tolist()

initial_state = get_global_state()
from voicelex import AttributePredictor

AttributePredictor.from_pretrained().describe(sys.argv[1], ["deep", "like a tired old man"]).to_prompt()
assert get_global_state() == initial_state
print({"speechbrain", "transformers", "sentence_transformers", "scipy", "sklearn", "av"} & set(sys.modules))
"""
    assert run_python(code, WOMAN_PATH, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path)).strip() == "set()"


def test_bundled_weights_compress_below_29_megabytes():
    paths = BUNDLED_WEIGHTS_DIRECTORY.rglob("*.*")
    assert sum(len(zlib.compress(path.read_bytes(), 1)) for path in paths) < 29_000_000
