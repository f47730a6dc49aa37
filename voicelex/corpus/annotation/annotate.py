"""The entry point of corpus annotation: argument validation and the run signature."""

import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Unpack

from voicelex.atomic_io import lock_output, translate_write_errors, validate_writable
from voicelex.captions.styles import CaptionStyle, validate_style
from voicelex.checkpoint.format import Location, compute_fingerprint
from voicelex.corpus.annotation.formats import OUTPUT_SUFFIXES
from voicelex.corpus.annotation.resume import RowStore
from voicelex.corpus.annotation.rows import FORMAT_VERSION, Annotator, clean_column_name
from voicelex.corpus.annotation.run import AnnotationRun
from voicelex.corpus.annotation.summary import AnnotationSummary
from voicelex.engine import ReferenceVoices
from voicelex.errors import DataError
from voicelex.manifests.entries import ManifestEntry
from voicelex.manifests.options import ManifestOptions
from voicelex.manifests.reader import CorpusSource, has_embedded_audio, read_corpus, resolve_source_paths
from voicelex.manifests.tables import import_parquet
from voicelex.predictor import AttributePredictor, get_engine
from voicelex.scoring.scorer import Vocabulary


def annotate(
    source: CorpusSource,
    output: Location,
    vocab: Iterable[str] | None = None,
    *,
    predictor: AttributePredictor | None = None,
    reference: ReferenceVoices = "all",
    style: CaptionStyle = "plain",
    per_speaker: bool = False,
    cluster_speakers: bool = False,
    jobs: int = 1,
    ray: bool = False,
    **manifest_options: Unpack[ManifestOptions],
) -> AnnotationSummary:
    """Describe every clip of a corpus and write the results to one file.

    An unusable clip becomes an error row. Repeating the call recomputes only the rows that failed or whose
    input has changed, and preserves the user's edits to the file.

    Args:
        source: A directory, a manifest, shards or a `datasets.Dataset`.
        output: The path of a .jsonl, .csv or .parquet file.
        vocab: The words or phrases to score. Defaults to the model's rated words.
        predictor: The model to use. Defaults to the bundled model.
        reference: The group that scores are relative to, as in `AttributePredictor.describe`.
        style: The caption style.
        per_speaker: Whether to write one row per speaker instead of one per clip.
        cluster_speakers: Whether to infer speakers by clustering the embeddings.
        jobs: The number of worker processes.
        ray: Whether to run the workers on the Ray cluster, which must see the audio at the same paths.
            They share the cluster's GPUs, unless `predictor` was loaded with `device="cpu"`.
        **manifest_options: How to read `source`, such as `speaker` or `audio_column`. See `ManifestOptions`.

    Returns:
        The counts of clips, errors and speakers.

    Raises:
        DataError: If an argument or the manifest is invalid, or `output` exists and belongs to another
            corpus or other settings.
    """
    start_time = time.monotonic()
    output = Path(output)
    _validate_output(source, output)
    validate_style(style)
    if jobs < 1:
        raise DataError(f"jobs is {jobs}; expected at least 1.")
    speaker = manifest_options.get("speaker")
    if cluster_speakers and speaker is not None:
        raise DataError(f"speaker is {speaker!r} and cluster_speakers is set. Pass one of them, not both.")

    corpus = read_corpus(source, **manifest_options)
    require_speakers = per_speaker and not cluster_speakers
    if has_embedded_audio(source):
        # Counting would read all of the audio, so only the first entry is validated.
        _count_entries(islice(corpus, 1), require_speakers=require_speakers)
        clip_count = None
        skipped_file_counts = None
    else:
        clip_count = _count_entries(corpus, require_speakers=require_speakers)
        # Later iterations would count the journal too, if the output is in an input directory.
        skipped_file_counts = dict(corpus.skipped_file_counts)

    annotator = create_annotator(
        predictor, vocab, reference, style, per_speaker=per_speaker, cluster_speakers=cluster_speakers
    )
    with (
        translate_write_errors(output),
        lock_output(output, wait=False),
        RowStore(annotator.run_signature, output.parent) as store,
    ):
        run = AnnotationRun(
            annotator=annotator,
            corpus=corpus,
            output=output,
            store=store,
            per_speaker=per_speaker,
            cluster_speakers=cluster_speakers,
        )
        run.load_previous_runs()
        run.describe_clips(clip_count, worker_count=jobs, use_ray=ray)
        run.write_output()
    if skipped_file_counts is None:
        skipped_file_counts = corpus.skipped_file_counts
    return run.create_summary(time.monotonic() - start_time, skipped_file_counts)


def create_annotator(
    predictor: AttributePredictor | None,
    vocab: Iterable[str] | None,
    reference: ReferenceVoices,
    style: CaptionStyle,
    *,
    per_speaker: bool = False,
    cluster_speakers: bool = False,
) -> Annotator:
    """Compile the vocabulary and compute the run signature. The arguments are those of `annotate`."""
    engine = get_engine(predictor or AttributePredictor.from_pretrained())
    vocabulary = engine.build_vocabulary(vocab, reference)
    # Words become column names, and those read from a file often end in a line break.
    words = [clean_column_name(word) for word in vocabulary.words.tolist()]
    if words != vocabulary.words.tolist():
        vocabulary = engine.build_vocabulary(words, reference)
    settings_hash = _hash_settings(
        vocabulary, style, per_speaker=per_speaker, cluster_speakers=cluster_speakers
    )
    return Annotator(
        engine=engine,
        vocabulary=vocabulary,
        style=style,
        run_signature=f"{FORMAT_VERSION}/{engine.fingerprint}/{settings_hash}",
        include_embeddings=per_speaker or cluster_speakers,
    )


def _validate_output(source: CorpusSource, output: Path) -> None:
    if output.suffix.lower() not in OUTPUT_SUFFIXES:
        raise DataError(f"the output {output} must end in {', '.join(OUTPUT_SUFFIXES)}.")
    with translate_write_errors(output):
        validate_writable(output)
    for source_path in resolve_source_paths(source):
        if output.exists() and output.samefile(source_path):
            raise DataError(f"the output {output} is the input. Choose another file.")
        if output.stem == "metadata" and source_path in output.absolute().parents:
            raise DataError(
                f"the output {output} would be read as the input's own metadata. Choose another name."
            )
    if output.suffix.lower() == ".parquet":
        import_parquet()  # Report a missing pyarrow before any clip is encoded.


def _count_entries(entries: Iterable[ManifestEntry], *, require_speakers: bool) -> int:
    """Count `entries`. Reading them here reports a malformed manifest before any clip is encoded."""
    entry_count = 0
    has_speakers = False
    for entry in entries:
        entry_count += 1
        if entry.speaker is not None:
            has_speakers = True
    if not entry_count:
        raise DataError("no audio found in the input. Give a directory of audio, a manifest or shards.")
    if require_speakers and not has_speakers:
        raise DataError(
            "per_speaker is set, but the input has no unambiguous speaker names. Give their column or "
            "directory level (--speaker), or infer them (--cluster-speakers)."
        )
    return entry_count


def _hash_settings(
    vocabulary: Vocabulary, style: CaptionStyle, *, per_speaker: bool, cluster_speakers: bool
) -> str:
    """Return 8 hex digits that identify the settings.

    The hash is stored in every row, so a change to any key or string here prevents existing files from
    being resumed.
    """
    # Rounding hides floating-point differences between machines. Adding 0.0 turns -0.0 into 0.0.
    arrays = {
        "directions": vocabulary.directions.round(2) + 0.0,
        "typical": vocabulary.table.table[:, ::12].round(2),
    }
    if vocabulary.table.signature is not None:
        arrays["probabilities"] = vocabulary.table.signature
    options = [str(per_speaker)]
    if style != "plain":
        options.append(style)
    if cluster_speakers:
        options.append("clustered")
    return compute_fingerprint(arrays, *vocabulary.words, *options)[:8]
