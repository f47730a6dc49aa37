"""Tests of `OpenAIBackend` against a local mock server."""

import json
import logging
import pickle
from collections.abc import Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from tests.support import serve_http
from voicelex import VoicelexError
from voicelex.text.cache import CachedTextEmbedder
from voicelex.text.endpoint import OpenAIBackend

API_KEY = "sk-not-a-real-key"
TEXTS = [f"word {'x' * length}" for length in range(20)]


class MockRequest(NamedTuple):
    authorization: str | None
    body: dict


class MockResponse(NamedTuple):
    status: int = 200
    embeddings: Sequence = ()
    retry_after: str | None = None
    error_code: str | None = None


@pytest.fixture(autouse=True)
def empty_text_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("VOICELEX_CACHE", str(tmp_path))


@pytest.fixture
def sleep_durations(monkeypatch):
    """The delays between retries, in seconds. They are recorded instead of being slept."""
    durations = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=durations.append, time=lambda: 0))
    return durations


def embed_text_lengths(texts):
    return MockResponse(embeddings=[[len(text), 1] for text in texts])


def respond_in_sequence(responses):
    """Return a callback that gives each of `responses` once, and valid embeddings after that."""
    remaining = list(responses)
    return lambda texts: remaining.pop(0) if remaining else embed_text_lengths(texts)


def format_response_body(response):
    """Imitate real servers: an error echoes the key, records are unordered, and an index of 0 is omitted."""
    if response.status != 200:
        return {"error": {"message": f"bad {API_KEY}", "code": response.error_code}}
    records = [{"index": index, "embedding": vector} for index, vector in enumerate(response.embeddings)]
    del records[0]["index"]
    return {"data": records[::-1]}


@contextmanager
def serve_embeddings(create_response=embed_text_lengths):
    """Yield the URL and the request log of a server that calls `create_response(texts)`."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(MockRequest(self.headers["Authorization"], body))
            response = create_response(body["input"])
            self.send_response(response.status)
            if response.retry_after:
                self.send_header("Retry-After", response.retry_after)
            self.end_headers()
            self.wfile.write(json.dumps(format_response_body(response)).encode())

        def log_message(self, *_):
            pass

    with serve_http(Handler) as url:
        yield url, requests


def test_endpoint_preserves_order_across_batches():
    with serve_embeddings() as (url, _):
        vectors = OpenAIBackend("m", base_url=url, batch_size=2).embed(["a", "bb", "ccc"])
    assert vectors[:, 0].tolist() == [1, 2, 3]


def test_endpoint_retries_rate_limited_batch_with_api_key():
    with serve_embeddings(respond_in_sequence([MockResponse(429)])) as (url, requests):
        vectors = OpenAIBackend("m", base_url=url, api_key=API_KEY, batch_size=2).embed(["a", "bb", "ccc"])
    assert vectors[:, 0].tolist() == [1, 2, 3]
    assert [request.body["input"] for request in requests] == [["a", "bb"], ["a", "bb"], ["ccc"]]
    assert {request.authorization for request in requests} == {f"Bearer {API_KEY}"}


@pytest.mark.parametrize("status", [400, 401, 500])
def test_endpoint_omits_api_key_from_errors_logs_and_pickles(status, caplog):
    caplog.set_level(logging.DEBUG)
    with serve_embeddings(lambda texts: MockResponse(status)) as (url, _):
        backend = OpenAIBackend("m", base_url=url, api_key=API_KEY, retries=1)
        with pytest.raises(VoicelexError, match=str(status)) as raised:
            backend.embed(["a"])
    for text in (str(raised.value), caplog.text, repr(backend), backend.name, str(pickle.dumps(backend))):
        assert API_KEY not in text


def test_endpoint_does_not_send_openai_key_to_other_servers(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    with serve_embeddings() as (url, requests):
        OpenAIBackend("m", base_url=url).embed(["a"])
    assert requests == [MockRequest(authorization=None, body={"model": "m", "input": ["a"]})]


@pytest.mark.parametrize(("prompt", "expected_input"), [(None, "a"), ("query: ", "query: a")])
def test_endpoint_sends_only_model_and_prompted_texts(prompt, expected_input):
    with serve_embeddings() as (url, requests):
        OpenAIBackend("m", base_url=url, prompt=prompt).embed(["a"])
    assert [request.body for request in requests] == [{"model": "m", "input": [expected_input]}]


def test_endpoint_name_depends_on_prompt():
    with serve_embeddings() as (url, _):
        assert OpenAIBackend("m", base_url=url).name == f"m at {url}"
        assert OpenAIBackend("m", base_url=url, prompt="query: ").name != f"m at {url}"


@pytest.mark.parametrize("retry_after", [None, "0.5"])
def test_endpoint_retries_until_per_minute_limit_resets(sleep_durations, retry_after):
    accepted_minutes = []

    def limit_to_four_per_minute(texts):
        minute = sum(sleep_durations) // 60
        if accepted_minutes.count(minute) == 4:
            return MockResponse(429, retry_after=retry_after)
        accepted_minutes.append(minute)
        return embed_text_lengths(texts)

    with serve_embeddings(limit_to_four_per_minute) as (url, _):
        vectors = CachedTextEmbedder(OpenAIBackend("m", base_url=url, batch_size=2))(TEXTS)
    assert vectors[:, 0] / vectors[:, 1] == pytest.approx([len(text) for text in TEXTS])
    assert len(set(accepted_minutes)) == 3


@pytest.mark.usefixtures("sleep_durations")
def test_embedder_resumes_after_quota_error():
    embedded_texts = []
    quota = 9
    templates = ["a {}", "the {}"]

    def enforce_quota(texts):
        if len(embedded_texts) >= quota:
            return MockResponse(429)
        embedded_texts.extend(texts)
        return embed_text_lengths(texts)

    with serve_embeddings(enforce_quota) as (url, _):
        backend = OpenAIBackend("m", base_url=url, batch_size=4)
        with pytest.raises(VoicelexError, match=r"429.*4 of 20 texts are cached"):
            CachedTextEmbedder(backend, templates)(TEXTS)
        quota = 100
        assert CachedTextEmbedder(backend, templates)(TEXTS).shape == (20, 2)
    assert len([text for text in embedded_texts if "word" in text]) == len(templates) * len(TEXTS)


@pytest.mark.parametrize(
    ("header", "expected_durations"),
    [("0.5", [1]), ("7", [7]), ("Thu, 01 Jan 1970 00:00:03 GMT", [3]), ("soon", []), ("nan", []), ("-1", [])],
)
def test_endpoint_accepts_any_retry_after_header(sleep_durations, header, expected_durations):
    with serve_embeddings(respond_in_sequence([MockResponse(429, retry_after=header)])) as (url, _):
        assert OpenAIBackend("m", base_url=url).embed(["abc"]).tolist() == [[3, 1]]
    assert sleep_durations == expected_durations


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        (MockResponse(429, retry_after="86400"), "Retry-After is 86400 s"),
        (MockResponse(503, retry_after="Fri, 02 Jan 1970 00:00:00 GMT"), "Retry-After is 86400 s"),
        (MockResponse(429, retry_after="1", error_code="insufficient_quota"), "insufficient_quota"),
    ],
)
def test_endpoint_does_not_retry_permanent_failure(sleep_durations, response, expected_message):
    with (
        serve_embeddings(lambda texts: response) as (url, requests),
        pytest.raises(VoicelexError, match=expected_message),
    ):
        OpenAIBackend("m", base_url=url).embed(["a"])
    assert len(requests) == 1
    assert sleep_durations == []


@pytest.mark.parametrize(
    ("batches", "expected_message"),
    [
        ([[[1, 2], [1]], [[1, 2]]], r"dimensions \[1, 2\]"),
        ([[[1, 2], [1, 2]], [[1, 2, 3]]], r"dimensions \[2, 3\]"),
        ([[[1, 2]], [[1, 2], [1, 2]]], "1 embeddings for 2 texts"),
        ([[[[1, 2]], [[1, 2]]]], "list of embeddings"),
        ([["AACAPw==", "AACAPw=="]], "list of embeddings"),
        ([[None, [1, 2]]], "list of embeddings"),
    ],
)
def test_endpoint_malformed_embeddings_raise(batches, expected_message):
    responses = [MockResponse(embeddings=batch) for batch in batches]
    with (
        serve_embeddings(respond_in_sequence(responses)) as (url, _),
        pytest.raises(VoicelexError, match=f"m at .*{expected_message}"),
    ):
        OpenAIBackend("m", base_url=url, batch_size=2).embed(["a", "b", "c"])


def test_embedder_does_not_cache_batch_of_wrong_dimension():
    probe_response = MockResponse(embeddings=[[1, 2]])  # the first request verifies the model
    responses = [probe_response, MockResponse(embeddings=[[1, 2, 3]])]
    with serve_embeddings(respond_in_sequence(responses)) as (url, _):
        embedder = CachedTextEmbedder(OpenAIBackend("m", base_url=url, batch_size=1))
        with pytest.raises(VoicelexError, match=r"dimensions \[2, 3\]"):
            embedder(["b"])
        assert embedder(["a", "b"]).shape == (2, 2)
