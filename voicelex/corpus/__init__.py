"""Corpus-level operations: annotation, dataset preparation, voice search and prompt evaluation."""

from typing import TYPE_CHECKING

from voicelex._lazy import create_lazy_getattr

if TYPE_CHECKING:
    from voicelex.corpus.annotation.annotate import annotate
    from voicelex.corpus.preparation.prepare import prepare
    from voicelex.corpus.prompt_evaluation import match_table
    from voicelex.corpus.voice_index import VoiceIndex, search

__all__ = ["VoiceIndex", "annotate", "match_table", "prepare", "search"]
__getattr__ = create_lazy_getattr(
    __name__,
    {
        "annotate": "annotation.annotate",
        "match_table": "prompt_evaluation",
        "prepare": "preparation.prepare",
        "search": "voice_index",
        "VoiceIndex": "voice_index",
    },
)
