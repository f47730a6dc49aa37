"""A text backend that calls an OpenAI-compatible `/embeddings` endpoint."""

import logging
import math
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

import numpy as np
import urllib3

from voicelex.errors import VocabularyError
from voicelex.text.backends import ModelUnavailableError, format_backend_name

logger = logging.getLogger(__name__)

_OPENAI_BASE_URL = "https://api.openai.com/v1"
_MAX_CONNECTION_RETRIES = 4  # so that a wrong URL fails within seconds
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 120  # twice the window of a per-minute rate limit
_MAX_UNLOGGED_WAIT_SECONDS = 10


class _RetryPolicy(urllib3.Retry):
    def increment(
        self,
        method: str | None = None,
        url: str | None = None,
        response: urllib3.BaseHTTPResponse | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Self:
        """Count an attempt, or end the retries if the response shows that they cannot succeed."""
        if response is not None and _explain_permanent_failure(response):
            # With `raise_on_status=False`, urllib3 catches this error and returns the response.
            raise urllib3.exceptions.MaxRetryError(kwargs["_pool"], url)
        return super().increment(method, url, response, *args, **kwargs)

    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float:
        """Return the longer of the exponential backoff and the `Retry-After` header, in seconds.

        Some servers send delays that are too short.
        """
        seconds = max(self.get_backoff_time(), _parse_retry_after(response))
        if seconds > _MAX_UNLOGGED_WAIT_SECONDS:
            logger.warning("the text endpoint returned HTTP %d; waiting %.0f s.", response.status, seconds)
        return seconds


def _parse_retry_after(response: urllib3.BaseHTTPResponse) -> float:
    """Return the delay in the `Retry-After` header in seconds, or 0 if it has no valid delay.

    HTTP allows whole seconds or a date, but servers also send fractions.
    """
    header = response.headers.get("Retry-After", "")
    with suppress(ValueError, OverflowError):
        header = str(math.ceil(float(header)))
    try:
        return urllib3.Retry(retry_after_max=sys.maxsize).parse_retry_after(header)
    except urllib3.exceptions.InvalidHeader, ValueError:
        return 0


def _explain_permanent_failure(response: urllib3.BaseHTTPResponse) -> str | None:
    """Return why a failed request must not be retried, or None if a retry may succeed."""
    # OpenAI reports an exhausted balance with the same status as a rate limit.
    if response.status == 429 and b"insufficient_quota" in response.data:
        return "insufficient_quota. Check the account's credit and spending limit"
    delay_seconds = _parse_retry_after(response)
    if delay_seconds > _MAX_RETRY_AFTER_SECONDS:
        return (
            f"Retry-After is {delay_seconds:.0f} s, and voicelex waits at most {_MAX_RETRY_AFTER_SECONDS} s. "
            "Run again after that delay"
        )
    return None


class OpenAIBackend:
    """A text backend for an OpenAI-compatible endpoint. It sends only text, never audio.

    Args:
        model: The name of the model on the server.
        base_url: The URL to which `/embeddings` is appended.
        api_key: The API key. It is omitted when the backend is pickled.
        api_key_env: The environment variable to read if `api_key` is not given. It defaults to
            OPENAI_API_KEY only if `base_url` is OpenAI's.
        prompt: A prefix for every text, such as "query: " for E5.
        batch_size: The number of texts in a request. The default is the default limit of Text Embeddings
            Inference.
        retries: The number of retries of a request. The default waits 91 s in total, which is longer than
            the window of a per-minute rate limit.
        timeout_seconds: The timeout of each attempt.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str = _OPENAI_BASE_URL,
        api_key: str | None = None,
        api_key_env: str | None = None,
        prompt: str | None = None,
        batch_size: int = 32,
        retries: int = 8,
        timeout_seconds: float = 60,
    ) -> None:
        url = urlsplit(base_url)
        if url.scheme not in ("http", "https") or "@" in url.netloc or url.query:
            # The message omits the value, which may contain a secret.
            raise VocabularyError(
                "base_url must be an http(s) URL with no user, password or query. "
                "Pass a key as api_key= or api_key_env=."
            )
        if batch_size < 1:
            raise VocabularyError(f"batch_size is {batch_size}; expected at least 1.")
        self.model = model
        self.base_url = base_url.rstrip("/")
        self.name = format_backend_name(f"{model} at {self.base_url}", prompt)
        self.prompt = prompt
        default_key_variable = "OPENAI_API_KEY" if self.base_url == _OPENAI_BASE_URL else None
        self.api_key_env = api_key_env or default_key_variable
        self.batch_size = batch_size
        self.retries = retries
        self.timeout_seconds = timeout_seconds
        self._api_key = api_key

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_api_key": None}

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Request the embeddings in batches, and return an array of shape (texts, embedding_dim)."""
        inputs = [f"{self.prompt or ''}{text}" for text in texts]
        vectors = []
        for start in range(0, len(inputs), self.batch_size):
            batch = inputs[start : start + self.batch_size]
            vectors += self._parse_embeddings(self._post_batch(batch), expected_count=len(batch))
        dimensions = {len(vector) for vector in vectors}
        if len(dimensions) > 1:
            raise VocabularyError(
                f"{self.name} returned embeddings of dimensions {sorted(dimensions)}; expected one dimension."
            )
        return np.array(vectors)

    def _get_api_key(self) -> str:
        """Return the API key, or an empty string if there is none."""
        api_key = (self._api_key or os.environ.get(self.api_key_env or "", "")).strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise VocabularyError(
                "the API key contains a line break or another character that is not printable ASCII. "
                "Check api_key or the variable that api_key_env names."
            )
        return api_key

    def _post_batch(self, texts: list[str]) -> urllib3.BaseHTTPResponse:
        """Send one request with retries, and return its response, whose status is 200."""
        api_key = self._get_api_key()
        retry_policy = _RetryPolicy(
            self.retries,
            connect=_MAX_CONNECTION_RETRIES,
            read=_MAX_CONNECTION_RETRIES,
            other=_MAX_CONNECTION_RETRIES,
            allowed_methods=["POST"],
            status_forcelist=[408, 429, 500, 502, 503, 504],
            backoff_factor=0.5,
            backoff_max=_MAX_BACKOFF_SECONDS,
            raise_on_status=False,
        )
        try:
            response = urllib3.request(
                "POST",
                f"{self.base_url}/embeddings",
                # `encoding_format` is omitted: "float" is the default, and Voyage and Gemini proxies
                # reject a request that specifies it.
                json={"model": self.model, "input": texts},
                headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
                retries=retry_policy,
                redirect=False,
                timeout=self.timeout_seconds,
            )
        except urllib3.exceptions.HTTPError as error:
            raise ModelUnavailableError(f"{self.name} could not be reached ({error}).") from None
        if response.status == 200:
            return response

        # Servers echo all or part of a rejected key, so the body of such a response is never shown.
        if response.status in (401, 403):
            detail = "check the API key"
        else:
            detail = _explain_permanent_failure(response) or response.data.decode(errors="replace")
        if api_key:
            detail = detail.replace(api_key, "***")
        raise ModelUnavailableError(f"{self.name} returned HTTP {response.status}: {detail[:200]}.")

    def _parse_embeddings(self, response: urllib3.BaseHTTPResponse, expected_count: int) -> list[list[float]]:
        try:
            # Gemini omits an index of 0.
            records = sorted(response.json()["data"], key=lambda record: record.get("index", 0))
            vectors = [[float(value) for value in record["embedding"]] for record in records]
        except ValueError, KeyError, TypeError, AttributeError, RecursionError:
            raise VocabularyError(f"{self.name} did not return a list of embeddings.") from None
        if len(vectors) != expected_count:
            raise VocabularyError(
                f"{self.name} returned {len(vectors)} embeddings for {expected_count} texts."
            )
        return vectors
