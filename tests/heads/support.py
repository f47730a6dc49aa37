"""Heads with random classifiers and backbone inputs, for tests that need no fitted large model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from voicelex.heads.axes_head import AxesHead
from voicelex.heads.classifiers import Classifier, OutputSpec


def add_random_classifiers(head: AxesHead, classes_by_output: Mapping[str, Sequence[str]]) -> AxesHead:
    """Return `head` with a random classifier on all its features for each output."""
    rng = np.random.default_rng(0)
    column_count = head.probes[0].weights.shape[1] + len(head.feature_extractor.backbone_basis)
    classifiers = [
        Classifier(OutputSpec(name, "clip", tuple(classes)), rng.normal(0, 0.1, (len(classes), column_count)))
        for name, classes in classes_by_output.items()
    ]
    return replace(head, classifiers=(*head.classifiers, *classifiers), legacy_fingerprint=None)


def add_random_backbone_inputs(head: AxesHead, layers: tuple[int, ...], backbone_dim: int) -> AxesHead:
    """Return `head` with `backbone_dim` backbone statistics, on which its last probe depends."""
    rng = np.random.default_rng(0)
    feature_extractor = replace(
        head.feature_extractor,
        backbone_layers=layers,
        backbone_projection=rng.normal(size=(2, head.embedding_dim + 1)),
        backbone_basis=rng.normal(size=(backbone_dim, 3)),
    )
    *other_probes, probe = head.probes
    backbone_weights = rng.normal(0, 0.1, (len(probe.weights), backbone_dim))
    weights = np.hstack([probe.weights[:, :-1], backbone_weights, probe.weights[:, -1:]])
    return replace(
        head,
        feature_extractor=feature_extractor,
        probes=(*other_probes, replace(probe, weights=weights)),
        legacy_fingerprint=None,
    )
