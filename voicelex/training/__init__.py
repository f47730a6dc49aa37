"""Training of heads and encoders. The public entry point is `train`."""

from typing import TYPE_CHECKING

from voicelex._lazy import create_lazy_getattr

if TYPE_CHECKING:
    from voicelex.training.api import train

__all__ = ["train"]
__getattr__ = create_lazy_getattr(__name__, {"train": "api"})
