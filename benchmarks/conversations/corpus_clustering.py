"""Accuracy of the speakers that `annotate --cluster-speakers` infers."""

from shared import load_engine, load_held_out_speakers, print_table
from sklearn.metrics import adjusted_rand_score

from voicelex.corpus.annotation.speaker_clustering import infer_speakers
from voicelex.diarization.detection import has_multiple_speakers


def create_annotation_row(features):
    if isinstance(features, Exception):
        return {"error": str(features)}
    return {
        "embedding": features.embedding,
        "speech_seconds": features.speech_seconds,
        "several_speakers": has_multiple_speakers(features),
    }


def benchmark_speaker_clustering():
    engine = load_engine()
    rows = []
    for corpus in ("dev-other", "speechocean762", "crema-d"):
        speakers = load_held_out_speakers(corpus)
        paths = [path for speaker in speakers for path in speaker.clips]
        names = [speaker.name for speaker in speakers for _ in speaker.clips]
        annotations = [create_annotation_row(features) for features in engine.encode(paths)]
        clusters = infer_speakers(annotations, engine.similarity_thresholds)
        true_names = [name for name, cluster in zip(names, clusters, strict=True) if cluster]
        predicted_names = [cluster for cluster in clusters if cluster]
        rand_index = adjusted_rand_score(true_names, predicted_names)
        rows.append((corpus, len(set(true_names)), len(set(predicted_names)), rand_index))
    print_table("Inferred speakers", ["Corpus", "Speakers", "Found", "Adjusted Rand index"], rows)
