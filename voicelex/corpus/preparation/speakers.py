"""Linking of the speakers of different sections and recordings, with names that are stable across runs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from voicelex.corpus.annotation.rows import Row
from voicelex.corpus.annotation.speaker_clustering import infer_speakers
from voicelex.encoders.features import SpeakerSimilarityThresholds


def link_speakers(
    sections: Iterable[Row], thresholds: SpeakerSimilarityThresholds, previous_names: Mapping[str, str]
) -> dict[str, str]:
    """Cluster the speakers of all sections, and return each clip's speaker name by clip name.

    Args:
        sections: The sections that `RecordingCutter` recorded.
        thresholds: The similarity thresholds of the encoder.
        previous_names: An earlier result. A cluster inherits the name that most of its clips had, so that
            adding recordings does not renumber the speakers that a model may already be trained on.
    """
    clip_groups: list[list[str]] = []

    def generate_rows() -> Iterator[Row]:
        for section in sections:
            for speaker, row in section["speakers"].items():
                clip_groups.append([clip["name"] for clip in section["clips"] if clip["speaker"] == speaker])
                yield row

    clusters = infer_speakers(generate_rows(), thresholds)
    cluster_by_clip = {
        clip_name: str(cluster)
        for cluster, clip_names in zip(clusters, clip_groups, strict=True)
        for clip_name in clip_names
    }
    names = _name_clusters(cluster_by_clip, previous_names)
    return {clip_name: names[cluster] for clip_name, cluster in cluster_by_clip.items()}


def _name_clusters(cluster_by_clip: Mapping[str, str], previous_names: Mapping[str, str]) -> dict[str, str]:
    """Match clusters to previous names greedily by their common clips, and number the other clusters."""
    overlaps = Counter(
        (cluster, previous_names[clip_name])
        for clip_name, cluster in cluster_by_clip.items()
        if clip_name in previous_names
    )
    names: dict[str, str] = {}
    inherited_names = set()
    for (cluster, name), _ in overlaps.most_common():
        if cluster not in names and name not in inherited_names:
            names[cluster] = name
            inherited_names.add(name)

    # A departed speaker's name is not reused, unless no clip is left to compare with.
    reserved_names = set(previous_names.values()) if overlaps else set()
    unused_names = (name for number in count(1) if (name := f"speaker_{number}") not in reserved_names)
    for cluster in cluster_by_clip.values():
        if cluster not in names:
            names[cluster] = next(unused_names)
    return names
