"""Comparing voices and groups by component."""

import numpy as np

from voicelex.lise.comparison import compare_groups, explain_match


def test_explain_match_ranks_shared_component_first(decomposer, embeddings):
    first, second = decomposer.edit(embeddings[:2], {4: 9})
    explanation = explain_match(decomposer, first, second)
    assert explanation.components[0].number == 4
    assert abs(explanation.residual) < 0.05


def test_compare_groups_finds_only_shifted_component(decomposer, embeddings):
    shifted = decomposer.edit(embeddings[:100], {4: 3}, relative=True)
    weights = decomposer.transform(np.vstack([shifted, embeddings[100:200]]))
    differences = compare_groups(weights, ["shifted"] * 100 + ["control"] * 100)
    assert differences[0].number == 4
    assert differences[0].p_value < 1e-6
    assert differences[1].p_value > 0.01
