"""The entry point of dataset preparation: argument validation and the order of the stages."""

import logging
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from voicelex.atomic_io import translate_write_errors
from voicelex.audio.constants import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from voicelex.audio.validation import is_integer_in_range, is_number_in_range
from voicelex.captions.styles import CaptionStyle, validate_style
from voicelex.checkpoint.format import Location
from voicelex.corpus.annotation.annotate import create_annotator
from voicelex.corpus.preparation.cutter import RecordingCutter
from voicelex.corpus.preparation.directory import CLIP_DIRECTORY_NAME, DatasetDirectory, is_generated_path
from voicelex.corpus.preparation.run import ExecutorOptions, PreparationRun, compute_recording_id
from voicelex.corpus.preparation.settings import DATASET_FORMATS, ClipSettings, DatasetFormat
from voicelex.corpus.preparation.summary import PreparationSummary
from voicelex.corpus.preparation.transcription import WhisperTranscriber, select_asr_model
from voicelex.engine import InferenceEngine, ReferenceVoices
from voicelex.errors import DataError
from voicelex.manifests.options import ManifestOptions, format_option, validate_options
from voicelex.manifests.reader import Corpus, CorpusSource, has_embedded_audio, resolve_source_paths
from voicelex.predictor import AttributePredictor
from voicelex.prompts.query import compile_query

logger = logging.getLogger(__name__)

_MAX_CLIP_SECONDS = 30  # Whisper's input length
_VALID_RANGES = {
    "min_seconds": (1, _MAX_CLIP_SECONDS),
    "max_seconds": (1, _MAX_CLIP_SECONDS),
    "min_mos": (0, 5),
    "max_music": (0, 1),
    "max_dropout_percent": (0, 100),
    "max_overlap": (0, 1),
    "min_match": (0, 1),
}


def prepare(
    source: CorpusSource,
    output_directory: Location,
    *,
    format: DatasetFormat = "audiofolder",
    transcripts: bool = True,
    asr_model: Location | None = None,
    language: str | None = None,
    sample_rate: int | None = None,
    min_seconds: float = ClipSettings.min_seconds,
    max_seconds: float = ClipSettings.max_seconds,
    min_mos: float = ClipSettings.min_mos,
    max_music: float = ClipSettings.max_music,
    max_dropout_percent: float = ClipSettings.max_dropout_percent,
    max_overlap: float = ClipSettings.max_overlap,
    keep: str | None = None,
    min_match: float = ClipSettings.min_match,
    vocab: Iterable[str] | None = None,
    reference: ReferenceVoices = "all",
    style: CaptionStyle = "plain",
    predictor: AttributePredictor | None = None,
    jobs: int = 1,
    ray: bool = False,
    **manifest_options: Unpack[ManifestOptions],
) -> PreparationSummary:
    """Cut raw recordings into single-speaker clips with transcripts and descriptions, for training TTS.

    An unreadable recording becomes an error row in rejected.csv. Repeating the call resumes an interrupted
    run, or updates the dataset to the current input and options.

    Args:
        source: Recordings, directories, a manifest, shards or a `datasets.Dataset`. They are only read.
        output_directory: The directory for the clips and the tables. It may be inside `source`.
        format: The manifest format: "audiofolder", "nemo", "lhotse" or "ljspeech".
        transcripts: Whether to transcribe the clips.
        asr_model: The Hub id or directory of a Whisper model. The default depends on the device.
        language: The language of all recordings, such as "de". By default it is detected.
        sample_rate: The sample rate of the clips in Hz. By default each keeps that of its source.
        min_seconds: The minimum duration of a clip.
        max_seconds: The maximum duration of a clip, at most 30.
        min_mos: The minimum predicted mean opinion score, on a scale of 1 to 5.
        max_music: The maximum probability of music, averaged over a clip.
        max_dropout_percent: The maximum percentage of a clip's speech that is lost in dropouts.
        max_overlap: The maximum fraction of a clip's speech in which two speakers overlap.
        keep: A prompt, such as "a calm woman", that each clip must match.
        min_match: The minimum `Match.score` for `keep`.
        vocab: The words or phrases to score. Defaults to the model's rated words.
        reference: The group that scores are relative to, as in `AttributePredictor.describe`.
        style: The caption style of the `description` column.
        predictor: The model to use, whose device Whisper also uses. Defaults to the bundled model.
        jobs: The number of worker processes.
        ray: Whether to run the workers on the Ray cluster, which must see the audio and `output_directory`
            at the same paths.
        **manifest_options: How to read `source`; see `ManifestOptions`. With `speaker`, each recording is
            taken to have the one speaker that it names. Otherwise speakers are inferred from the voices.

    Returns:
        The counts of clips and speakers, and the hours that were read, kept and lost.

    Raises:
        DataError: If an argument or the manifest is invalid, or if the run would replace an edited table,
            another program's files or a dataset made from other recordings.
        CheckpointError: If the ASR model cannot be loaded.
    """
    start_time = time.monotonic()
    settings = ClipSettings(
        min_seconds=min_seconds,
        max_seconds=max_seconds,
        sample_rate=sample_rate,
        min_mos=min_mos,
        max_music=max_music,
        max_dropout_percent=max_dropout_percent,
        max_overlap=max_overlap,
        keep=keep,
        min_match=min_match,
    )
    _validate_settings(settings)
    _validate_format(format, transcripts=transcripts)
    validate_style(style)
    validate_options(manifest_options)
    if not is_integer_in_range(jobs, 1, 2**16):
        raise DataError(f"jobs is {jobs!r}; expected a positive integer.")
    directory = DatasetDirectory(Path(os.path.abspath(output_directory)))
    corpus = Corpus(_exclude_output(source, directory), manifest_options, is_excluded=is_generated_path)
    # Listing embedded audio would read all of it.
    recording_ids = None if has_embedded_audio(source) else set(map(compute_recording_id, corpus))
    if recording_ids == set():
        raise DataError("no audio found in the input. Give recordings, a directory of them or a manifest.")

    annotator = create_annotator(predictor, vocab, reference, style)
    engine = annotator.engine
    _validate_model(engine, settings)
    transcriber = None
    if transcripts:
        asr_model = asr_model or select_asr_model(engine.device)
        transcriber = WhisperTranscriber.from_options(asr_model, language, engine.requested_device)
        logger.info("Transcribing with %s.", asr_model)
    has_named_speakers = manifest_options.get("speaker") is not None
    cutter = RecordingCutter(annotator, settings, directory, has_named_speakers=has_named_speakers)

    with translate_write_errors(directory.path), directory.open_for_run():
        run = PreparationRun(cutter, transcriber, ExecutorOptions(worker_count=jobs, use_ray=ray))
        if recording_ids is not None:
            run.validate_overlap(recording_ids)
        run.cut_recordings(corpus, None if recording_ids is None else len(recording_ids))
        run.transcribe_clips()
        run.write_dataset(format)
    return run.create_summary(Path(output_directory), time.monotonic() - start_time)


def _validate_settings(settings: ClipSettings) -> None:
    for name, (minimum, maximum) in _VALID_RANGES.items():
        value = getattr(settings, name)
        if not is_number_in_range(value, minimum, maximum):
            raise DataError(f"{format_option(name)} is {value!r}; expected {minimum} to {maximum}.")
    if settings.min_seconds >= settings.max_seconds:
        raise DataError(
            f"{format_option('min_seconds')} is {settings.min_seconds:g}; expected less than "
            f"{format_option('max_seconds')}, which is {settings.max_seconds:g}."
        )
    rate = settings.sample_rate
    if rate is not None and not is_integer_in_range(rate, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE):
        raise DataError(
            f"{format_option('sample_rate')} is {rate!r}; expected an integer from {MIN_SAMPLE_RATE} to "
            f"{MAX_SAMPLE_RATE} Hz."
        )


def _validate_format(dataset_format: DatasetFormat, *, transcripts: bool) -> None:
    if dataset_format not in DATASET_FORMATS:
        raise DataError(f"format is {dataset_format!r}; expected one of {', '.join(DATASET_FORMATS)}.")
    if dataset_format == "ljspeech" and not transcripts:
        raise DataError(f"{format_option('format')} is 'ljspeech', which needs transcripts. Choose another.")


def _validate_model(engine: InferenceEngine, settings: ClipSettings) -> None:
    """Raise unless the model can diarize and evaluate `settings.keep`."""
    if engine.pipeline.external_encoder:
        raise DataError(
            "prepare needs a model on the default encoder, but this model has an external encoder. Omit "
            "predictor= (--model)."
        )
    if settings.keep is not None:
        # The compiled query is cached in the scorer, so no worker has to load a text model.
        compile_query(engine.scorer, settings.keep).log_warnings()


def _exclude_output(source: CorpusSource, directory: DatasetDirectory) -> CorpusSource:
    """Return `source` without the dataset's own files, which a glob such as "raw/*" matches on a rerun."""
    paths = resolve_source_paths(source)
    if not paths:
        return source
    output_path = directory.path.resolve()
    clip_directory = (output_path / CLIP_DIRECTORY_NAME).resolve()
    input_paths = []
    for path in paths:
        resolved_path = path.resolve()
        is_output = resolved_path == output_path or resolved_path.is_relative_to(clip_directory)
        if not is_output:
            input_paths.append(path)
        elif len(paths) == 1 or not is_generated_path(output_path / CLIP_DIRECTORY_NAME):
            raise DataError(
                f"the input {path} is part of the output {directory.path}. Choose another output."
            )
    return input_paths
