"""The fine-tuning losses: on the initial encoder's outputs, on speakers and on Whisper's targets."""

import torch
from torch import Tensor
from torch.nn import functional as F

from voicelex.encoders.compact.network import FrameOutput, NetworkOutput
from voicelex.training.distillation.losses import (
    compute_margin_softmax_errors,
    compute_recording_losses,
    compute_regression_loss,
    compute_trait_loss,
    compute_weighted_mean,
    find_speech_rows,
)
from voicelex.training.distillation.targets import FrameTarget
from voicelex.training.distillation.teacher_probes import SPEAKER_LEVEL_TRAITS
from voicelex.training.fine_tuning.pool import NO_INDEX, PoolRows
from voicelex.training.fine_tuning.student import FineTuningStudent, find_anchored_rows
from voicelex.training.fine_tuning.targets import FineTuningTargets

_MARGIN = 0.2
_ANCHORED_MEASURES = (
    FrameOutput.SYLLABLES,
    FrameOutput.HARMONICITY,
    FrameOutput.JITTER,
    FrameOutput.BRIGHTNESS,
    FrameOutput.BREATHINESS,
)


def compute_losses(
    student: FineTuningStudent, rows: PoolRows, targets: FineTuningTargets
) -> dict[str, Tensor]:
    """Run `student` on `rows`, and return every unweighted loss by its name in `trainer.LOSS_WEIGHTS`."""
    output = student(rows)
    is_anchored = find_anchored_rows(rows.examples)
    pooled_errors = (output.anchor_components - student.project_anchors(rows.anchors.pooled)).square().mean(1)
    similarities = F.cosine_similarity(output.embeddings, student.initial_projection(rows.anchors.pooled))

    speaker_indices, segment_indices = rows.origins
    has_speaker = find_speech_rows(rows.examples) & (speaker_indices != NO_INDEX)
    has_segment = has_speaker & (segment_indices != NO_INDEX)
    class_similarities = F.normalize(output.embeddings) @ F.normalize(student.class_weights).T
    class_errors = compute_margin_softmax_errors(class_similarities, speaker_indices.clamp_min(0), _MARGIN)

    traits = targets.segment_traits[segment_indices].where(has_segment[:, None], torch.nan)
    # Every clip, shout and whisper of a speaker has the same sex and age.
    traits[:, : len(SPEAKER_LEVEL_TRAITS)] = targets.speaker_traits[
        speaker_indices, : len(SPEAKER_LEVEL_TRAITS)
    ]
    states = targets.segment_states[segment_indices]
    state_errors = (output.whisper_states - states.nan_to_num()).square().mean(1)
    return {
        "anchor_pooled": compute_weighted_mean(pooled_errors, is_anchored),
        "anchor_embedding": compute_weighted_mean(1 - similarities, is_anchored),
        "speaker_class": compute_weighted_mean(
            class_errors, has_speaker & targets.has_speaker_id[speaker_indices]
        ),
        "traits": compute_trait_loss(output.traits, traits, has_speaker),
        "mean_states": compute_weighted_mean(state_errors, has_segment & states.isfinite().all(1)),
        **_compute_frame_anchor_losses(output.network, rows),
        **compute_recording_losses(output.network.frame_outputs, rows.examples),
    }


def _compute_frame_anchor_losses(output: NetworkOutput, rows: PoolRows) -> dict[str, Tensor]:
    """Compare the student's frames with the initial encoder's, where one person speaks."""
    frames = output.frame_outputs
    anchors = rows.anchors.frame_outputs
    speech = rows.examples.speech_mask * rows.examples.single_speaker_mask
    is_voiced = rows.examples.frame_targets[..., FrameTarget.PITCH].isfinite()
    # Where the initial encoder doubts that there is speech, it also underestimates the voicing.
    confidence = anchors[..., FrameOutput.SPEECH].sigmoid()
    voicing = torch.lerp(is_voiced.float(), anchors[..., FrameOutput.VOICED].sigmoid(), confidence)
    voicing_errors = F.binary_cross_entropy_with_logits(
        frames[..., FrameOutput.VOICED], voicing, reduction="none"
    )
    pitch_probabilities = rows.anchors.pitch_logits[is_voiced].softmax(-1)
    measure_losses = [
        compute_regression_loss(frames, column, anchors[..., column], speech) for column in _ANCHORED_MEASURES
    ]
    mos_errors = (frames - anchors)[..., FrameOutput.MOS]
    crop_mos_errors = compute_weighted_mean(mos_errors, rows.examples.speech_mask, dim=1)
    return {
        "voiced": compute_weighted_mean(voicing_errors, speech),
        "pitch": F.cross_entropy(output.pitch_logits[is_voiced], pitch_probabilities),
        "anchor_measures": torch.stack(measure_losses).mean(),
        "anchor_mos": compute_weighted_mean(crop_mos_errors.square(), find_speech_rows(rows.examples)),
    }
