"""Conversion of predictor checkpoints from earlier format versions to the current version.

The names and shapes in this module describe released formats. They are literals, not imports, so that they
do not change when the model code does.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from voicelex.checkpoint.format import Checkpoint, Tensors, add_prefix, compute_fingerprint, select_by_prefix

# Version 1 identified these axes by position, directly after the rated words.
_V1_MEASURED_AXES = ("pitch", "pitch-movement", "pace", "pauses", "brightness", "breathiness", "roughness")
_V1_CHILDHOOD_SCALE = 3.0
_V1_LABEL_SOURCE = "held-out ratings"
_V1_SIMILARITY_THRESHOLDS = (0.34, 0.58)
# The rows of the `fast_output` layer that precede the pitch bins.
_V1_FAST_OUTPUT_COUNT = 5

# What version 2 added to the encoder.
_V2_ADDED_OUTPUT_COUNT = 9  # in each of the `fast_output` and `slow_output` layers
_V2_ADDED_PITCH_BIN_COUNT = 20
_V2_CONTEXT_SHAPES = {
    "context.0": (192, 684, 1, 1),
    "context.1": (192, 192, 1, 3),
    "context.2": (192, 192, 1, 3),
    "context.3": (192, 192, 1, 3),
    "context.4": (512, 192, 1, 1),
    "context_output": (56, 192),
}
_DISABLED_PITCH_BIN_LOGIT = -1e4


def migrate_predictor(checkpoint: Checkpoint) -> Checkpoint:
    """Return a predictor checkpoint in the current format version. Its predictions are unchanged."""
    if checkpoint.version == 1:
        checkpoint = _migrate_predictor_v1(checkpoint)
    if checkpoint.version == 2:
        checkpoint = _migrate_predictor_v2(checkpoint)
    return checkpoint


def _migrate_predictor_v2(checkpoint: Checkpoint) -> Checkpoint:
    """Convert a predictor from version 2 to version 3, in which it can name a backbone."""
    return replace(checkpoint, config=checkpoint.config | {"backbone": None}, version=3)


def _migrate_predictor_v1(checkpoint: Checkpoint) -> Checkpoint:
    """Convert a predictor from version 1 to version 2.

    Version 2 has a larger encoder, a record for each axis and head weights that are grouped by probe. It no
    longer stores hashes of the training speakers' names.

    Annotation files and decomposers refer to the version 1 fingerprints, so each component keeps its
    original fingerprint under the key "alias".
    """
    encoder_tensors = select_by_prefix("encoder", checkpoint.tensors)
    external_tensors = select_by_prefix("outside", checkpoint.tensors)
    external_config = checkpoint.config["outside_encoder"]
    if external_config and external_config["kind"] == "tuned":
        legacy_name = f"TunedEncoder-{compute_fingerprint(external_tensors)}"
        external_config = {"kind": "tuned", "arguments": {"alias": legacy_name}}
        tuned_tensors = _migrate_encoder_v1(select_by_prefix("compact", external_tensors))
        external_tensors = add_prefix("compact", tuned_tensors)

    config = {
        "encoder": {
            "likeness": _V1_SIMILARITY_THRESHOLDS,
            "measures_recording": False,
            "alias": compute_fingerprint(encoder_tensors),
        },
        "external_encoder": external_config,
        "definitions": checkpoint.config["definitions"],
        "heads": {},
    }
    tensors = {name: tensor for name, tensor in checkpoint.tensors.items() if "." not in name}
    tensors |= add_prefix("encoder", _migrate_encoder_v1(encoder_tensors))
    tensors |= add_prefix("external", external_tensors)

    head_migrations = {"axes": _migrate_axes_head_v1, "paper": _migrate_paper_head_v1}
    for head_name, v1_config in checkpoint.config["heads"].items():
        v1_tensors = select_by_prefix(f"heads.{head_name}", checkpoint.tensors)
        head_config, head_tensors = head_migrations[v1_config["kind"]](v1_config, v1_tensors)
        head_config["kind"] = v1_config["kind"]
        head_config["alias"] = compute_fingerprint(v1_tensors, *v1_config["words"])[:8]
        config["heads"][head_name] = head_config
        tensors |= add_prefix(f"heads.{head_name}", head_tensors)
    return replace(checkpoint, config=config, tensors=tensors, version=2)


def _migrate_encoder_v1(v1_tensors: Tensors) -> Tensors:
    """Pad a version 1 encoder to the version 2 architecture without changing its outputs.

    The context stage and the added outputs get zero weights. The added pitch bins get a large negative
    bias, so the predicted pitch stays below 635 Hz as it did in version 1.
    """
    tensors = {name: tensor for name, tensor in v1_tensors.items() if "_output" not in name}
    for parameter_name, pitch_bin_value in (("weight", 0.0), ("bias", _DISABLED_PITCH_BIN_LOGIT)):
        fast_name = f"network.fast_output.{parameter_name}"
        fast_rows = v1_tensors[fast_name].squeeze()
        tensors[fast_name] = np.concatenate(
            [
                fast_rows[:_V1_FAST_OUTPUT_COUNT],
                np.zeros_like(fast_rows[:_V2_ADDED_OUTPUT_COUNT]),
                fast_rows[_V1_FAST_OUTPUT_COUNT:],
                np.full_like(fast_rows[:_V2_ADDED_PITCH_BIN_COUNT], pitch_bin_value),
            ]
        )

        slow_name = f"network.slow_output.{parameter_name}"
        slow_rows = v1_tensors[slow_name].squeeze()
        added_rows = np.zeros((_V2_ADDED_OUTPUT_COUNT, *slow_rows.shape[1:]), np.float32)
        tensors[slow_name] = np.concatenate([slow_rows, added_rows])

    for layer_name, shape in _V2_CONTEXT_SHAPES.items():
        tensors[f"network.{layer_name}.weight"] = np.zeros(shape, np.float32)
        tensors[f"network.{layer_name}.bias"] = np.zeros(shape[0], np.float32)
    return tensors


def _migrate_paper_head_v1(v1_config: dict[str, Any], v1_tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    correlations = v1_tensors["word_reliabilities"].tolist()
    config = {
        "words": v1_config["words"],
        "backend_name": v1_config["backend_name"],
        "keyword": v1_config["keyword"],
        "validities": [{"r": correlation, "against": _V1_LABEL_SOURCE} for correlation in correlations],
    }
    return config, v1_tensors


def _migrate_axes_head_v1(v1_config: dict[str, Any], v1_tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    rating_outputs = [f"word.{word}" for word in v1_config["words"]]
    measured_outputs = [f"measure.{name}" for name in _V1_MEASURED_AXES]
    childhood_outputs = ["childhood"] if "childhood" in v1_config["measured"] else []
    rating_means, rating_stds = v1_tensors["rating_scaling"].astype(float)

    # Version 1 stored the reference and the covariances in axis units. Version 2 stores them in output
    # units, where output = axis * scale + mean, and lists the measured outputs first.
    v1_outputs = rating_outputs + measured_outputs + childhood_outputs
    v2_outputs = measured_outputs + rating_outputs + childhood_outputs
    order = [v1_outputs.index(name) for name in v2_outputs]
    scales = np.concatenate(
        [
            rating_stds,
            np.ones(len(measured_outputs)),
            np.full(len(childhood_outputs), 1 / _V1_CHILDHOOD_SCALE),
        ]
    )
    means = np.pad(rating_means, (0, len(scales) - len(rating_means)))
    reference_outputs = v1_tensors["reference"] * scales + means
    covariances = v1_tensors["covariances"] * np.outer(scales, scales)

    sex_probe, childhood_probe = v1_tensors["probes"]
    embedding_dim = len(v1_tensors["embedding_weights"])
    tensors = {
        "reference_outputs": reference_outputs[:, order],
        "output_covariances": covariances[:, order][:, :, order],
        "sexes": v1_tensors["sexes"],
        "embedding_weights": v1_tensors["embedding_weights"],
        "features.measure_scaling": v1_tensors["measure_scaling"],
        "features.sex_probe": sex_probe[None],
        # Version 1 heads do not use pooled statistics.
        "features.pooled_weights": np.zeros((0, embedding_dim + 1)),
        "features.pooled_limits": np.zeros((2, 0)),
        "blocks.0.weights": v1_tensors["rating_weights"],
        "blocks.1.weights": v1_tensors["chance_weights"],
    }
    probe_configs = [
        {"outputs": rating_outputs, "link": "identity"},
        {"outputs": rating_outputs, "link": "chance"},
    ]
    if childhood_outputs:
        probe_configs.append({"outputs": childhood_outputs, "link": "sigmoid"})
        # This probe did not use the sex-gated features. Their zero weights go before the bias.
        gated_weights = np.zeros(len(childhood_probe))
        tensors["blocks.2.weights"] = np.insert(childhood_probe, -1, gated_weights)[None]

    config = {
        "axis_records": _create_axis_records_v1(v1_config, v1_tensors),
        "measures": measured_outputs,
        "blocks": probe_configs,
        "ancestors": {},
    }
    return config, tensors


def _create_axis_records_v1(v1_config: dict[str, Any], v1_tensors: Tensors) -> list[dict[str, Any]]:
    """Return version 2 records for the axes that were implicit in a version 1 head."""
    rating_means, rating_stds = v1_tensors["rating_scaling"].astype(float)
    diagonals = np.diagonal(v1_tensors["covariances"], axis1=1, axis2=2).astype(float)
    prediction_variances, cross_covariances, target_variances = diagonals
    correlations = cross_covariances / np.sqrt((prediction_variances * target_variances).clip(1e-18))

    records: list[dict[str, Any]] = []
    for index, word in enumerate(v1_config["words"]):
        records.append(
            {
                "name": word,
                "level": "speaker",
                "basis": "rated",
                "sources": {f"word.{word}": 1 / rating_stds[index]},
                "offset": -rating_means[index] / rating_stds[index],
                "validity": {"r": correlations[index], "against": _V1_LABEL_SOURCE},
                "word": word,
                "intensity": f"word.{word}",
            }
        )
    for name in _V1_MEASURED_AXES:
        sources = {f"measure.{name}": 1.0}
        records.append({"name": name, "level": "clip", "basis": "measured", "sources": sources})
    if "childhood" in v1_config["measured"]:
        sources = {"childhood": _V1_CHILDHOOD_SCALE}
        records.append({"name": "childhood", "level": "speaker", "basis": "measured", "sources": sources})
    return records
