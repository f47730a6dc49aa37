"""Tests of the adapter's predictions and abstentions, on a lexicon of five terms."""

import numpy as np
import pytest

from voicelex.scoring.adapter import MIN_DIRECTION_NORM, VOICE_TERM_THRESHOLD, Adapter
from voicelex.scoring.directions import TermDirection

# Text vectors. As in a real text model, the two antonyms are close to each other.
HIGH = np.array([1, 0.3, 0, 0, 0], dtype=np.float32)
LOW = np.array([1, -0.3, 0, 0, 0], dtype=np.float32)
FAST = np.array([0, 0, 1, 0, 0], dtype=np.float32)
TUESDAY = np.array([0, 0, 0, 1, 0], dtype=np.float32)  # an unrelated term
SINGING = np.array([0, 0, 0, 0, 1], dtype=np.float32)  # an event


@pytest.fixture
def adapter():
    directions = np.array([[1, 0], [-1, 0], [0, 1]], dtype=np.float32)
    terms = [TermDirection(direction, 1.0, "lexicon") for direction in directions]
    terms.append(TermDirection.create_unsupported(2, "unrelated"))
    terms.append(TermDirection.create_unsupported(2, "event"))
    return Adapter(np.array([HIGH, LOW, FAST, TUESDAY, SINGING]), terms, np.eye(2, dtype=np.float32))


def test_adapter_infers_direction_of_nearest_term(adapter):
    text_vectors = np.array([0.9 * HIGH + 0.1 * LOW])
    assert adapter.predict(text_vectors).find_unsupported_reason(0) is None
    term = adapter.infer_directions(text_vectors)[0]
    assert term.source == "inferred"
    assert term.direction[0] > 0.5


def test_adapter_abstains_between_antonyms(adapter):
    text_vectors = np.array([0.5 * HIGH + 0.5 * LOW])
    assert adapter.predict(text_vectors).find_unsupported_reason(0) is None  # so the norm is the cause
    term = adapter.infer_directions(text_vectors)[0]
    assert term.source == "unheard"
    assert term.coverage == 0
    assert not term.direction.any()


def test_adapter_abstains_near_unsupported_term(adapter):
    text_vectors = np.array([0.5 * TUESDAY + 0.5 * FAST])
    assert adapter.predict(text_vectors).norms[0] > MIN_DIRECTION_NORM  # so the norm is not the cause
    term = adapter.infer_directions(text_vectors)[0]
    assert term.source == "unheard"
    assert term.unsupported_reason == "unrelated"


def test_adapter_reports_reason_of_nearest_unsupported_term(adapter):
    text_vectors = np.array([0.9 * SINGING + 0.1 * TUESDAY])
    assert adapter.infer_directions(text_vectors)[0].unsupported_reason == "event"


def test_find_unsupported_reason_rejects_voice_term_that_resembles_event(adapter):
    output = adapter.predict(np.array([FAST]))
    assert output.voice_scores[0] > VOICE_TERM_THRESHOLD
    event_scores = adapter.predict(np.array([SINGING])).reason_scores
    assert output._replace(reason_scores=0.4 * event_scores).find_unsupported_reason(0) == "event"
