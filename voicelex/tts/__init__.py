"""Tools for speech synthesizers: a training loss, and steering and design of speaker vectors."""

from typing import TYPE_CHECKING

from voicelex._lazy import create_lazy_getattr

if TYPE_CHECKING:
    from voicelex.tts.design import Candidate
    from voicelex.tts.loss import VoiceLoss
    from voicelex.tts.steering import VoiceSteerer

__all__ = ["Candidate", "VoiceLoss", "VoiceSteerer"]
__getattr__ = create_lazy_getattr(
    __name__, {"Candidate": "design", "VoiceLoss": "loss", "VoiceSteerer": "steering"}
)
