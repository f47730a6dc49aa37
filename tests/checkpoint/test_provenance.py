import pytest

from voicelex import VoicelexError
from voicelex.checkpoint.format import Checkpoint
from voicelex.checkpoint.provenance import add_provenance, hash_data_identity, validate_replacement

CHECKPOINT = Checkpoint("predictor", {}, {})


@pytest.fixture
def model_directory(tmp_path):
    return add_provenance(CHECKPOINT, {"warm": hash_data_identity("a.csv", "content")}).save(tmp_path)


@pytest.mark.parametrize(
    ("provenance", "is_allowed"),
    [
        pytest.param({"warm": ("a.csv", "content")}, True, id="same_table"),
        pytest.param({"warm": ("moved.csv", "content")}, True, id="moved_table"),
        pytest.param({"warm": ("a.csv", "edited"), "dark": ("a.csv", "new")}, True, id="edited_table"),
        pytest.param({"warm": ("b.csv", "other")}, False, id="other_table"),
        pytest.param({"dark": ("a.csv", "other")}, False, id="other_word"),
        pytest.param({"warm": ("a.csv", "content", "other-model")}, False, id="other_base"),
    ],
)
def test_validate_replacement_allows_only_same_data(model_directory, provenance, is_allowed):
    hashes = {word: hash_data_identity(*arguments) for word, arguments in provenance.items()}
    if is_allowed:
        validate_replacement(model_directory, "predictor", hashes)
    else:
        with pytest.raises(VoicelexError, match="fitted on other data"):
            validate_replacement(model_directory, "predictor", hashes)


def test_validate_replacement_of_model_without_record_raises(tmp_path):
    with pytest.raises(VoicelexError, match="not recorded"):
        validate_replacement(CHECKPOINT.save(tmp_path), "predictor", {"warm": ["0"]})
