"""Describe a voice in words, with a calibrated score for each word or phrase."""

from typing import TYPE_CHECKING

from voicelex._lazy import create_lazy_getattr

if TYPE_CHECKING:
    from voicelex.description import Description
    from voicelex.errors import VoicelexError
    from voicelex.lise.decomposer import LISEDecomposer
    from voicelex.predictor import AttributePredictor
    from voicelex.text.backends import TextBackend
    from voicelex.text.embedding import embed_attributes

__all__ = [
    "AttributePredictor",
    "Description",
    "LISEDecomposer",
    "TextBackend",
    "VoicelexError",
    "embed_attributes",
]
__version__ = "0.3.0"

# Each export is imported from its submodule on first use, so that `import voicelex` does not load torch.
_EXPORT_SUBMODULES = {
    "AttributePredictor": "predictor",
    "Description": "description",
    "LISEDecomposer": "lise.decomposer",
    "TextBackend": "text.backends",
    "VoicelexError": "errors",
    "embed_attributes": "text.embedding",
}
__getattr__ = create_lazy_getattr(__name__, _EXPORT_SUBMODULES)


def __dir__() -> list[str]:
    return __all__
