"""Fitting of the large model's head: the base head, with the probes that the backbone improves replaced.

The rated words, voice qualities and measures keep the base head's probes and reference voices, because the
compact encoder is the better judge of timbre. Age and VoiceNet's emotions use only the backbone. Childhood
and the acted emotions average the logits of both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from voicelex.datasets.classes import ACCENT_CLASSES, LARGE_MODEL_CLASSES
from voicelex.datasets.corpora.common_voice_english import COMMON_VOICE_2017
from voicelex.datasets.examples import Examples
from voicelex.datasets.head_datasets import HeadDatasets
from voicelex.encoders.features import FeatureBatch, stack_embeddings
from voicelex.heads.array_ops import stack_affine_maps
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import compute_sex_balanced_weights
from voicelex.heads.classifiers import ACCENT_OUTPUT, LANGUAGE_OUTPUT, OTHER_CLASS
from voicelex.heads.features import FeatureExtractor
from voicelex.heads.outputs import EMOTIONS
from voicelex.training.heads.affect import add_affect_axes
from voicelex.training.heads.age import (
    create_childhood_probe,
    fit_age_probe,
    fit_childhood_logit,
)
from voicelex.training.heads.axes import OutputStatistics, rebuild_axes
from voicelex.training.heads.classifiers import (
    FittedClassifier,
    add_classifiers,
    fit_classifier,
    select_learnable_classes,
)
from voicelex.training.heads.fit import SPARSE_OUTPUT_VARIANCE, FittedHead
from voicelex.training.heads.probes import FittedProbe, create_emotion_probe, fit_emotion_logits
from voicelex.training.heads.reliability import compute_output_covariances, impute_reference_outputs
from voicelex.training.heads.ridge import RidgeSolution
from voicelex.training.heads.scaling import ProbeInputs, build_design_matrix, fit_affine_map
from voicelex.training.heads.validation import validate_trait_axes

# Cross-validation on the training speakers chose the layers. Age and acted emotion gain from early layers.
# The standard deviations of the states add no accuracy, and they depend more on a clip's duration.
_TRAIT_INPUTS = ProbeInputs(compact=0, backbone_stds=0)
AFFECT_INPUTS = ProbeInputs(compact=0, backbone_stds=0, backbone_layers=(10, 12))
_CLASS_INPUTS = ProbeInputs(compact=0, backbone_stds=0, backbone_layers=(6, 8, 10, 12))

# The priors are our choice of what users' audio is like. Common Voice's proportions would make North American
# half of all speech, and equal ones would make every language as likely as English.
_ACCENT_PRIOR = dict(zip(ACCENT_CLASSES, (0.27, 0.2, 0.1, 0.16, 0.27), strict=True))
_LANGUAGE_PRIOR_WEIGHTS = {"English": 10, OTHER_CLASS: 2}  # Each other language has weight 1.
_AGE_PRIOR_BALANCE = 0.4  # A more accurate score depends less on the prior than the base head's does.
_MIN_PROBABILITY = 1e-7


def fit_large_head(base: FittedHead, datasets: HeadDatasets, backbone_layers: tuple[int, ...]) -> AxesHead:
    """Fit the large head.

    Args:
        base: The base head, without the affect axes, and its held-out outputs for the training clips.
        datasets: The result of `attach_backbone_datasets`.
        backbone_layers: The layers of the backbone's statistics.
    """
    # PVQD has the only long clips and many old speakers. With its ages, any long clip scores 5 years older.
    labels = [label for label in datasets.training.labels if (label.corpus, label.axis) != ("pvqd", "age")]
    training = replace(datasets.training, labels=labels, classes=LARGE_MODEL_CLASSES)
    examples = Examples(select_learnable_classes(training))
    backbone_dim = len(examples.clip_features[0].backbone_statistics)
    feature_extractor = replace(
        base.head.feature_extractor,
        backbone_layers=backbone_layers,
        backbone_projection=np.empty((0, base.head.embedding_dim + 1)),
        backbone_basis=np.zeros((backbone_dim, 1)),
    )
    trait_probes = _fit_trait_probes(base, examples, feature_extractor)
    head = _replace_probes(base.head, trait_probes, examples, feature_extractor)
    head = add_affect_axes(head, examples, datasets.voicenet, AFFECT_INPUTS)
    head = _fit_backbone_imputation(head, examples)
    head = add_classifiers(head, _fit_classifiers(examples, feature_extractor))
    return validate_trait_axes(head, datasets.validation)


def _fit_trait_probes(
    base: FittedHead, examples: Examples, feature_extractor: FeatureExtractor
) -> list[FittedProbe]:
    """Fit the probes for childhood, age and the acted emotions."""
    design = build_design_matrix(examples, feature_extractor, inputs=_TRAIT_INPUTS)
    childhood = _average_with_base(
        fit_childhood_logit(examples, feature_extractor, design), base, ("childhood",), examples
    )
    emotions = _average_with_base(fit_emotion_logits(examples, design), base, EMOTIONS, examples)
    return [
        create_childhood_probe(examples, childhood),
        fit_age_probe(
            examples,
            design,
            childhood,
            is_memorized=np.zeros(len(examples.ages), bool),
            prior_balance=_AGE_PRIOR_BALANCE,
        ),
        create_emotion_probe(examples, emotions),
    ]


def _average_with_base(
    logits: RidgeSolution, base: FittedHead, outputs: tuple[str, ...], examples: Examples
) -> RidgeSolution:
    """Average `logits` with those of the base head's sigmoid or softmax probe for the same `outputs`."""
    (probe,) = [probe for probe in base.head.probes if probe.outputs == outputs]
    probabilities = base.held_out.aggregate_columns(
        examples.label_keys, [base.held_out.outputs[name] for name in outputs]
    ).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    base_logits = np.log(probabilities) if probe.link == "softmax" else logit(probabilities)
    base_weights, backbone_weights = np.split(stack_affine_maps([probe.weights, logits.weights]), 2)
    return RidgeSolution((base_weights + backbone_weights) / 2, (base_logits + logits.held_out) / 2)


def _replace_probes(
    base: AxesHead,
    fitted_probes: Sequence[FittedProbe],
    examples: Examples,
    feature_extractor: FeatureExtractor,
) -> AxesHead:
    """Replace the probes of `base` that have the same outputs, and update the statistics of those outputs."""
    output_names = [name for fitted in fitted_probes for name in fitted.probe.outputs]
    columns = [base.outputs.index(name) for name in output_names]
    reference_clips = [examples.clip_features[row] for row in examples.reference_rows]
    base_vectors = base.predict(reference_clips).vectors
    held_out_outputs = np.hstack([fitted.held_out for fitted in fitted_probes])
    reference_outputs = base.reference_outputs.copy()
    reference_outputs[:, columns] = impute_reference_outputs(
        base.reference, base_vectors, held_out_outputs[examples.reference_rows]
    )
    reference_weights = compute_sex_balanced_weights(base.sexes)
    statistics = OutputStatistics(
        base.outputs,
        reference_weights @ reference_outputs,
        np.cov(reference_outputs.T, aweights=reference_weights),
    )

    retained_columns = [column for column in range(len(base.outputs)) if column not in columns]
    covariances = compute_output_covariances(
        statistics.covariance, base.outputs, fitted_probes, examples, feature_extractor
    )
    retained_block = np.ix_(range(len(covariances)), retained_columns, retained_columns)
    covariances[retained_block] = base.output_covariances[retained_block]
    childhood_column = base.outputs.index("childhood")
    covariances[:, childhood_column, childhood_column] += SPARSE_OUTPUT_VARIANCE

    probes_by_outputs = {fitted.probe.outputs: fitted.probe for fitted in fitted_probes}
    return replace(
        base,
        feature_extractor=feature_extractor,
        probes=tuple(probes_by_outputs.get(probe.outputs, probe) for probe in base.probes),
        axis_records=rebuild_axes(base, statistics, output_names),
        reference_outputs=reference_outputs,
        output_covariances=covariances,
    )


def _fit_classifiers(examples: Examples, feature_extractor: FeatureExtractor) -> list[FittedClassifier]:
    design = build_design_matrix(examples, feature_extractor, inputs=_CLASS_INPUTS)
    priors: dict[str, Mapping[str, float]] = {
        ACCENT_OUTPUT: _ACCENT_PRIOR,
        LANGUAGE_OUTPUT: dict.fromkeys(LARGE_MODEL_CLASSES[LANGUAGE_OUTPUT], 1) | _LANGUAGE_PRIOR_WEIGHTS,
    }
    label_sources = {ACCENT_OUTPUT: "self-reported accents", LANGUAGE_OUTPUT: "Common Voice's languages"}
    return [
        fit_classifier(
            examples,
            design,
            output_name,
            prior=np.array([priors[output_name][name] for name in classes]),
            # Its clips have no speaker ids, so a fold may contain a training speaker's voice.
            calibration_mask=examples.corpora != COMMON_VOICE_2017,
            label_source=label_sources[output_name],
        )
        for output_name, classes in examples.dataset.classes.items()
    ]


def _fit_backbone_imputation(head: AxesHead, examples: Examples) -> AxesHead:
    """Fit the imputation of the backbone's statistics, for inputs that are embeddings without audio.

    The first map predicts from the embedding what the statistics add to the probes' logits. The second is
    the least-squares reconstruction of the statistics from those terms, which therefore preserves them.
    """
    statistics = FeatureBatch.from_clips(examples.clip_features).backbone_statistics
    backbone_weights = stack_affine_maps([probe.weights for probe in head.probes])[
        :, -statistics.shape[1] - 1 : -1
    ]
    logit_terms = statistics @ backbone_weights[backbone_weights.any(axis=1)].T
    logit_terms = (logit_terms - logit_terms.mean(axis=0)) / logit_terms.std(axis=0)
    basis = np.linalg.pinv(np.column_stack([logit_terms, np.ones(len(logit_terms))]), rtol=1e-3) @ statistics
    feature_extractor = replace(
        head.feature_extractor,
        backbone_projection=fit_affine_map(stack_embeddings(examples.clip_features), logit_terms),
        backbone_basis=basis.T,
    )
    return replace(head, feature_extractor=feature_extractor)
