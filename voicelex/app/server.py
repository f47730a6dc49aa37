"""Serve the app on the loopback interface only."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import gradio as gr
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voicelex.app.describe_view import PredictorLoader
from voicelex.app.layout import create_blocks
from voicelex.checkpoint.format import Location
from voicelex.errors import VoicelexError
from voicelex.predictor import AttributePredictor

_LOOPBACK_ADDRESS = "127.0.0.1"
# Stops the browser from loading anything from another host, even if a later Gradio version requests it.
_CONTENT_SECURITY_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'"


@contextmanager
def serve_app(
    annotations: Location | None,
    predictor: AttributePredictor,
    *,
    port: int | None = None,
    load_predictor: PredictorLoader | None = None,
) -> Iterator[str]:
    """Run the app in a background thread for the duration of the context.

    Uploads are stored in a private temporary directory, which is deleted on exit.

    Args:
        annotations: An annotation file to search, or None.
        predictor: The model to use.
        port: The TCP port. Defaults to the first free port from 7860.
        load_predictor: Loads the model of another size. Without it, the page offers no choice of size.

    Yields:
        The app's URL.
    """
    if port is not None and not 0 < port < 2**16:
        raise VoicelexError(f"port is {port}; expected 1 to 65535.")
    with tempfile.TemporaryDirectory(prefix="voicelex-") as upload_directory:
        # Gradio serves every file in this directory, and its default one is shared by all Gradio apps.
        os.environ["GRADIO_TEMP_DIR"] = os.path.realpath(upload_directory)
        os.environ.pop("GRADIO_ALLOWED_PATHS", None)  # An empty `allowed_paths` would not override it.
        app = create_blocks(annotations, predictor, load_predictor)
        url = _launch_app(app, port)
        try:
            yield url
        finally:
            app.close(verbose=False)


def _launch_app(app: gr.Blocks, port: int | None) -> str:
    """Start the server and return its URL."""
    middleware = [
        # A website can resolve its own name to 127.0.0.1 (DNS rebinding), so the Host header is checked.
        Middleware(TrustedHostMiddleware, allowed_hosts=[_LOOPBACK_ADDRESS, "localhost"]),
        Middleware(_SameOriginMiddleware),
    ]
    try:
        # The options are explicit because Gradio would otherwise read them from the environment.
        _, url, _ = app.launch(
            server_name=_LOOPBACK_ADDRESS,
            server_port=port,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            run_history=False,
            enable_monitoring=False,
            footer_links=[],
            app_kwargs={"middleware": middleware},
            prevent_thread_lock=True,
            quiet=True,
        )
    except OSError as error:
        ports = f"port {port}" if port else "any of its default ports"
        raise VoicelexError(f"the app cannot listen on {ports}. Choose another with --port.") from error
    return url


class _SameOriginMiddleware:
    """ASGI middleware that sets the content security policy and stops Gradio's file route proxying URLs."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).append("Content-Security-Policy", _CONTENT_SECURITY_POLICY)
            await send(message)

        handler = self._app
        if "://" in scope.get("path", ""):
            handler = PlainTextResponse("voicelex does not proxy URLs.", 403)
        await handler(scope, receive, send_with_policy)
