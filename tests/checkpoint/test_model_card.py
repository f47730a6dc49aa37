"""Model cards."""

from huggingface_hub import ModelCard

from voicelex.checkpoint.model_card import create_model_card, create_predictor_card


def test_predictor_card_metadata_is_parsed_by_hub_client():
    card = ModelCard(create_predictor_card(license="apache-2.0"))
    assert card.data.to_dict() == {
        "library_name": "voicelex",
        "license": "apache-2.0",
        "pipeline_tag": "audio-classification",
        "tags": ["speech", "speaker-attributes"],
    }


def test_model_card_without_license_omits_field():
    assert "license" not in create_model_card("Title", tags=["speech"])


def test_model_card_sections_are_copied_verbatim():
    """Sections contain users' words and column names, which must not be rendered or escaped."""
    section = "| {{ word }} | <calm> & {% soft %} |\n"
    assert create_model_card("Title", section, tags=["speech"]).endswith(f"# Title\n\n{section}")
