import numpy as np
import pytest

from voicelex.training.augmentation.rooms import compute_c50_db, simulate_shoebox_room


def test_compute_c50_db_matches_closed_form_for_exponential_decay():
    rt60_seconds = 0.5
    times = np.arange(32_000) / 16_000
    impulse_response = np.pad(10 ** (-3 * times / rt60_seconds), (300, 0))
    expected_db = 10 * np.log10(10 ** (6 * 0.05 / rt60_seconds) - 1)
    assert compute_c50_db(impulse_response) == pytest.approx(expected_db, abs=0.01)


def test_simulate_shoebox_room_spans_reverberant_to_dry():
    pytest.importorskip("pyroomacoustics", reason="pyroomacoustics is in the teachers extra")
    rng = np.random.default_rng(0)
    c50_values_db = [compute_c50_db(simulate_shoebox_room(rng)) for _ in range(20)]
    assert min(c50_values_db) < 6
    assert max(c50_values_db) > 20
