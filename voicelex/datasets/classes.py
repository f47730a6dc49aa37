"""The accent and language classes of the large model, and the corpora's names for them."""

from voicelex.datasets.labels import encode_class
from voicelex.heads.classifiers import ACCENT_OUTPUT, LANGUAGE_OUTPUT, OTHER_CLASS

# Only these groups have enough speakers in Common Voice for a class of their own.
_ACCENTS_BY_CLASS = {
    "North American": ("american", "canadian"),
    "British Isles": ("england", "scottish", "welsh", "irish"),
    "Australian": ("australian", "new-zealand"),
    "Indian": ("indian",),
}
ACCENT_CLASSES = (*_ACCENTS_BY_CLASS, OTHER_CLASS)

# The languages of the data bundle's Common Voice that Whisper was trained on, by ISO 639-1 code.
LANGUAGE_NAMES = {
    "ar": "Arabic",
    "as": "Assamese",
    "eu": "Basque",
    "br": "Breton",
    "ca": "Catalan",
    "zh": "Chinese",
    "cs": "Czech",
    "nl": "Dutch",
    "en": "English",
    "et": "Estonian",
    "fi": "Finnish",
    "fr": "French",
    "ka": "Georgian",
    "de": "German",
    "el": "Greek",
    "hi": "Hindi",
    "hu": "Hungarian",
    "id": "Indonesian",
    "it": "Italian",
    "ja": "Japanese",
    "lv": "Latvian",
    "lt": "Lithuanian",
    "mt": "Maltese",
    "mn": "Mongolian",
    "fa": "Persian",
    "pl": "Polish",
    "pt": "Portuguese",
    "pa": "Punjabi",
    "ro": "Romanian",
    "ru": "Russian",
    "sl": "Slovenian",
    "es": "Spanish",
    "sv": "Swedish",
    "ta": "Tamil",
    "tt": "Tatar",
    "th": "Thai",
    "tr": "Turkish",
    "vi": "Vietnamese",
    "cy": "Welsh",
}
LANGUAGE_CLASSES = (*LANGUAGE_NAMES.values(), OTHER_CLASS)

# The value of `Dataset.classes` for the large model. The corpus readers give these labels without declaring
# the outputs, so a base head does not learn them.
LARGE_MODEL_CLASSES = {ACCENT_OUTPUT: ACCENT_CLASSES, LANGUAGE_OUTPUT: LANGUAGE_CLASSES}


def encode_accent(accent: str) -> dict[str, float]:
    """Return the one-hot labels for a corpus's name for an accent, such as "scottish"."""
    class_name = next((name for name, accents in _ACCENTS_BY_CLASS.items() if accent in accents), OTHER_CLASS)
    return encode_class(ACCENT_OUTPUT, ACCENT_CLASSES, class_name)


def encode_language(locale: str) -> dict[str, float]:
    """Return the one-hot labels for a locale, such as "pl" or "zh-TW"."""
    language_code, _, _ = locale.partition("-")
    return encode_class(LANGUAGE_OUTPUT, LANGUAGE_CLASSES, LANGUAGE_NAMES.get(language_code, OTHER_CLASS))
