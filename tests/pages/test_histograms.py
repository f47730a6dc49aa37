import numpy as np
import pytest

from voicelex.pages.histograms import compute_histogram

pytestmark = pytest.mark.parametrize(
    "values", [[], [np.nan], [0], [8_000] * 3, [-31.7, 0.3, np.nan], [0.1, 0.3, 0.7]]
)


def test_compute_histogram_counts_every_finite_value(values):
    assert sum(compute_histogram(values).counts) == np.isfinite(values).sum()


def test_compute_histogram_ticks_span_edges(values):
    histogram = compute_histogram(values)
    assert histogram.edges[0] == histogram.ticks[0]
    assert histogram.edges[-1] == histogram.ticks[-1]


def test_compute_histogram_has_few_round_ticks(values):
    ticks = compute_histogram(values).ticks
    assert 2 <= len(ticks) <= 6
    assert ticks == pytest.approx([float(f"{tick:.2g}") for tick in ticks])
