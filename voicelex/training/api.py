"""The `train` function, which turns labeled speakers into a checkpoint with evaluation metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Unpack

from voicelex.checkpoint.format import BUNDLED_WEIGHTS_DIRECTORY, Location, compute_fingerprint
from voicelex.checkpoint.provenance import (
    Provenance,
    add_provenance,
    hash_data_identity,
    validate_replacement,
)
from voicelex.datasets.labels import Dataset, get_class_label, get_word_label
from voicelex.datasets.loading import read_labeled_dataset
from voicelex.encoders.backbone_config import ModelSize
from voicelex.encoders.base import Device, SpeakerEncoder
from voicelex.errors import DataError
from voicelex.evaluation.clip_scores import create_scorer, score_speakers
from voicelex.evaluation.word_metrics import EvaluationMetrics, compute_metrics, has_measurable_labels
from voicelex.heads.outputs import ValidationResult
from voicelex.manifests.options import ManifestOptions
from voicelex.model import get_bundled_predictor_directory, load_model
from voicelex.predictor import AttributePredictor, get_engine
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.runtime.serialization import load_default_pipeline
from voicelex.text.backends import TextBackend, resolve_backend
from voicelex.text.embedding import embed_attributes
from voicelex.training.encoder_choice import create_external_encoder
from voicelex.training.gradient.closed_set import ClosedSetObjective
from voicelex.training.gradient.execution import create_execution_context
from voicelex.training.gradient.linear_head import RegressionObjective
from voicelex.training.gradient.loop import STATE_FILENAME, Schedule
from voicelex.training.gradient.open_set import PaperObjective
from voicelex.training.heads.reliability import HELD_OUT_RATINGS
from voicelex.training.model_card import create_training_card
from voicelex.training.modes import (
    GradientObjective,
    GradientRun,
    TrainedModel,
    TrainingData,
    extend_base_model,
    fit_from_scratch,
    train_with_gradient_descent,
)

OBJECTIVES = ("default", "paper", "closed-set")
BUNDLED_MODEL_DIRECTORY = BUNDLED_WEIGHTS_DIRECTORY / "default"
_END_TO_END_SCHEDULE = Schedule(steps=2_000, batch_size=16, learning_rate=1e-3, validate_every=100)


@dataclass(frozen=True)
class TrainingResult:
    """The model that `train` saved, with its metrics and a record of how the data was used.

    Attributes:
        predictor: The trained model.
        figures: Metrics on the test speakers if there are any, otherwise on the validation speakers,
            otherwise by cross-validation on the training speakers.
        unreadable: The error message of each clip that was excluded.
        splits: The speaker names in each split.
        columns: How each column of the input table was interpreted.
    """

    predictor: AttributePredictor
    figures: EvaluationMetrics
    unreadable: list[str]
    splits: dict[str, list[str]]
    columns: dict[str, str]


def train(
    data: Location | Dataset,
    output: Location,
    *,
    base: Location | None = BUNDLED_MODEL_DIRECTORY,
    size: ModelSize = "base",
    labels: Location | None = None,
    columns: Sequence[str] | None = None,
    objective: Literal["default", "paper", "closed-set"] = "default",
    encoder: SpeakerEncoder | Location | None = None,
    train_encoder: bool = False,
    embeddings: Mapping[str, Any] | None = None,
    text_backend: TextBackend | str | None = None,
    keyword: str | None = "speech",
    negative_weight: float = 0.5,
    margin: float = 0.2,
    k: int = 1,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    validate_every: int | None = None,
    patience: int | None = 5,
    seed: int = 0,
    mixed_precision: Literal["no", "bf16", "fp16"] | None = None,
    device: Device = None,
    **manifest_options: Unpack[ManifestOptions],
) -> TrainingResult:
    """Train a model on labeled speakers and save it to `output`.

    After an interruption, the same call resumes gradient descent from the last validation.

    Args:
        data: A rating table, or a LibriSpeech or LibriTTS directory.
        output: The directory to write the checkpoint to.
        base: The model to add the words to; its other words keep their scores. None trains from
            scratch, as does any other `objective` or `encoder`.
        size: The bundled model to add the words to. A `base` of your own has its own size.
        labels: The LibriTTS-P directory, if `data` is a LibriSpeech or LibriTTS directory.
        columns: The table's rating columns. By default they are inferred.
        objective: "default" for closed-form ridge regression, "paper" for the paper's losses, or
            "closed-set" for binary cross-entropy.
        encoder: None for the bundled encoder, "ecapa" or "xvector" for a randomly initialized one, a
            SpeechBrain Hub id or directory, or a `SpeakerEncoder`.
        train_encoder: Whether to train the encoder end to end.
        embeddings: Each speaker's (clips, embedding_dim) array. If given, no audio is read.
        text_backend: The text model that embeds words.
        keyword: The word that the paper's objective appends to each word before embedding it.
        negative_weight: The weight of the paper's top-k negative loss.
        margin: The cosine margin of that loss.
        k: The number of nearest negatives in that loss.
        steps: The maximum number of gradient descent steps.
        batch_size: The number of examples per step in each process.
        learning_rate: The peak learning rate.
        validate_every: The number of steps between validations.
        patience: The number of validations without improvement before stopping. None never stops early.
        seed: The seed for initialization, sampling and the validation split.
        mixed_precision: The autocast precision. By default the launcher's setting, or "no".
        device: The torch device. By default CUDA if it is available.
        **manifest_options: For a table, the options that settle an ambiguous column.

    Raises:
        DataError: If an argument is invalid, or the data has too few usable speakers.
        CheckpointError: If `output` holds a model that was fitted on other data, and is not `base`.
    """
    if objective not in OBJECTIVES:
        raise DataError(f"objective is {objective!r}; expected one of {', '.join(OBJECTIVES)}.")
    uses_gradient_descent = train_encoder or objective != "default"
    replaces_model = uses_gradient_descent or encoder is not None or embeddings is not None
    base = _select_base(base, size, replaces_model=replaces_model)

    default_schedule = _END_TO_END_SCHEDULE if train_encoder else Schedule()
    schedule = _override_schedule(
        replace(default_schedule, patience=patience, seed=seed),
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        validate_every=validate_every,
    )
    if isinstance(data, Dataset):
        dataset = data
    else:
        dataset = read_labeled_dataset(data, labels, columns=columns, **manifest_options)
    _validate_class_objective(dataset, uses_gradient_descent=uses_gradient_descent)
    provenance = _build_provenance(data, dataset, base)
    _validate_output(output, base, provenance)
    training_data = TrainingData(dataset, embeddings)
    execution = create_execution_context(device, mixed_precision)
    state_directory = Path(output) / "training"

    settings: dict[str, Any] = {"objective": objective}
    if base is not None:
        base_components = load_model(base, size=size, device=execution.device)
        settings["base"] = base_components.fingerprint
        trained = extend_base_model(base_components, training_data)
    else:
        default_encoder = load_default_pipeline(execution.device).encoder
        external_encoder = create_external_encoder(
            encoder,
            default_encoder,
            train_encoder=train_encoder,
            has_embeddings=embeddings is not None,
            seed=seed,
        )
        settings["encoder"] = external_encoder.name if external_encoder else "default"
        settings["train_encoder"] = train_encoder
        pipeline = EncoderPipeline(default_encoder, external_encoder)

        if uses_gradient_descent:
            gradient_objective: GradientObjective
            if objective == "paper":
                backend = resolve_backend(text_backend, device=str(execution.device))
                gradient_objective = PaperObjective(
                    word_vectors=embed_attributes(dataset.words, backend, keyword),
                    backend_name=backend.name,
                    keyword=keyword,
                    negative_weight=negative_weight,
                    margin=margin,
                    k=k,
                )
                settings |= gradient_objective.to_settings()
            elif objective == "closed-set":
                gradient_objective = ClosedSetObjective()
            else:
                gradient_objective = RegressionObjective()
            run = GradientRun(
                schedule=schedule, execution=execution, state_directory=state_directory, settings=settings
            )
            settings = run.to_settings()
            trained = train_with_gradient_descent(
                pipeline, training_data, gradient_objective, run, train_encoder=train_encoder
            )
        else:
            trained = fit_from_scratch(pipeline, training_data)

    result = _build_result(trained, settings, text_backend)
    if execution.is_main_process:
        add_provenance(get_engine(result.predictor).to_checkpoint(), provenance).save(output)
        (state_directory / STATE_FILENAME).unlink(missing_ok=True)
    execution.synchronize_processes()
    return result


def _select_base(base: Location | None, size: ModelSize, *, replaces_model: bool) -> Location | None:
    """Return the model to extend, or None to train from scratch, as another objective or encoder requires."""
    bundled_directory = get_bundled_predictor_directory(size)
    if base is not None and not replaces_model:
        return bundled_directory if base == BUNDLED_MODEL_DIRECTORY else base
    if base not in (None, BUNDLED_MODEL_DIRECTORY):
        raise DataError(
            f"base is {str(base)!r}, and a base model keeps its encoder and objective. To change "
            "either, leave out base."
        )
    if size == "large":
        raise DataError(
            "size is 'large', which adds words to the bundled large model. Leave out size to train from "
            "scratch, or with another objective or encoder."
        )
    return None


def _validate_class_objective(dataset: Dataset, *, uses_gradient_descent: bool) -> None:
    if dataset.classes and uses_gradient_descent:
        raise DataError(
            f"the classes of {', '.join(map(repr, dataset.classes))} are learned only with "
            "objective='default' and train_encoder=False. Use those, or leave them out of columns."
        )


def _validate_output(output: Location, base: Location | None, provenance: Provenance) -> None:
    """Refuse to replace a model of other data. One that is extended in place keeps its words."""
    if base is None or Path(base).resolve() != Path(output).resolve():
        validate_replacement(output, "predictor", provenance)


def _build_provenance(data: Location | Dataset, dataset: Dataset, base: Location | None) -> Provenance:
    """Return the hashes that identify the labels of each word and each categorical output."""
    data_path = None if isinstance(data, Dataset) else data
    user_base = None if base is None or Path(base).is_relative_to(BUNDLED_WEIGHTS_DIRECTORY) else base
    axes_by_name = {word: [get_word_label(word)] for word in dataset.words}
    for output_name, classes in dataset.classes.items():
        axes_by_name[output_name] = [get_class_label(output_name, class_name) for class_name in classes]
    provenance = {}
    for name, axes in axes_by_name.items():
        labels = [label for axis in axes for label in dataset.labels_by_axis.get(axis, [])]
        ratings = [f"{label.speaker} {label.clip_index} {label.value}" for label in labels]
        provenance[name] = hash_data_identity(data_path, compute_fingerprint({}, *ratings), user_base)
    return provenance


def _override_schedule(default_schedule: Schedule, **requested_values: Any) -> Schedule:
    """Return `default_schedule` with the requested values that are not None, which must be positive."""
    overrides = {name: value for name, value in requested_values.items() if value is not None}
    for name, value in overrides.items():
        if value <= 0:
            raise DataError(f"{name} is {value}; expected more than 0.")
    return replace(default_schedule, **overrides)


def _build_result(
    trained: TrainedModel, settings: dict[str, Any], text_backend: TextBackend | str | None
) -> TrainingResult:
    """Evaluate the model and store each word's r in its head, so that `explain` agrees with the card."""
    metrics = _evaluate_trained_model(trained)
    validations = {
        word: ValidationResult(correlation, HELD_OUT_RATINGS)
        for word, (correlation, _) in metrics.words.items()
    }
    components = trained.components._replace(
        head=trained.components.head.replace_validations(validations),
        card=create_training_card(trained, settings, metrics),
    )
    return TrainingResult(
        predictor=AttributePredictor(components, text_backend=text_backend),
        figures=metrics,
        unreadable=trained.clip_errors,
        splits=trained.splits.get_speaker_names(),
        columns=dict(trained.splits.train.columns),
    )


def _evaluate_trained_model(trained: TrainedModel) -> EvaluationMetrics:
    """Compute metrics on the first usable of the test split, the validation split and held-out scores."""
    splits = trained.splits
    if has_measurable_labels(splits.test):
        dataset = splits.test
        method = f"On {len(dataset.speakers)} test speakers, who were not trained on."
    elif has_measurable_labels(splits.validation) or trained.held_out_scores is None:
        dataset = splits.validation
        method = f"On {len(dataset.speakers)} validation speakers, who were not trained on."
        if trained.used_validation_split and has_measurable_labels(dataset):
            method += (
                " They chose when to stop and set the calibration, so these figures are a little optimistic."
            )
    else:
        speaker_count = len(splits.train.speakers)
        method = f"On the {speaker_count} training speakers, each predicted by a fit that left them out."
        return compute_metrics(method, trained.held_out_scores, splits.train)

    clip_scores = score_speakers(create_scorer(trained.components.head), dataset.speakers, dataset.words)
    return compute_metrics(method, clip_scores, dataset)
