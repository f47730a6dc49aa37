"""Model cards in the Hugging Face Hub's format: YAML metadata followed by Markdown."""

from collections.abc import Sequence

_CARD_TEMPLATE = "---\n{{ card_data }}\n---\n\n{{ body }}"
_PREDICTOR_USAGE = """```python
from voicelex import AttributePredictor

predictor = AttributePredictor.from_pretrained("DIRECTORY_OR_HUB_ID")
print(predictor.describe("clip.wav"))
```

Scores, ages and emotions are impressions of a voice. They are not facts about a person's gender, age,
feelings, health or character, and must not be used to make decisions about people.
"""


def create_model_card(
    title: str,
    *sections: str,
    tags: Sequence[str],
    license: str | None = None,
    pipeline_tag: str | None = None,
) -> str:
    """Return the text of a model card.

    Args:
        title: The top-level heading.
        *sections: Markdown sections, each ending in a newline.
        tags: The Hub's search tags.
        license: A Hub license identifier such as "apache-2.0". None omits the field.
        pipeline_tag: The Hub's task identifier. None omits the field.
    """
    # Imported here because it is slow, and loading a model does not need it.
    from huggingface_hub import ModelCard, ModelCardData

    card_data = ModelCardData(
        library_name="voicelex", license=license, pipeline_tag=pipeline_tag, tags=list(tags)
    )
    body = "\n".join([f"# {title}\n", *sections])
    return str(ModelCard.from_template(card_data, template_str=_CARD_TEMPLATE, body=body))


def create_predictor_card(*sections: str, license: str | None = None) -> str:
    """Return a predictor's model card: a usage example and its limitations, followed by `sections`."""
    return create_model_card(
        "A voicelex model",
        _PREDICTOR_USAGE,
        *sections,
        tags=["speech", "speaker-attributes"],
        license=license,
        pipeline_tag="audio-classification",
    )
