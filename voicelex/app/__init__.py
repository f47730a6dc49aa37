"""A Gradio app that describes a clip and searches a corpus. It requires the `app` extra."""

from importlib.util import find_spec

from voicelex.errors import VoicelexError

if find_spec("gradio") is None:
    raise VoicelexError("the app needs Gradio. Install the extra: pip install 'voicelex[app]'.")

from voicelex.app.layout import build_app

__all__ = ["build_app"]
