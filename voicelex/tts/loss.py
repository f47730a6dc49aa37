"""A differentiable loss between generated speech and a target prompt, voice vector or waveform."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.resampling import Resampler
from voicelex.conditioning import Conditioning
from voicelex.description import Description
from voicelex.errors import VoicelexError
from voicelex.heads.outputs import SPARSE_AXIS_SCALE
from voicelex.predictor import AttributePredictor, get_engine
from voicelex.tts.clause_costs import ClauseCosts
from voicelex.tts.measurement import Measurement, measure_waveforms
from voicelex.voice_module import validate_batch

LossTarget = str | Description | Tensor | np.ndarray

# The penalty for a clip without speech. It exceeds the compressed cost of any clause, so that silence is
# never better than speech.
_NO_SPEECH_PENALTY = 10.0
# A clause gets the surrogate gradients of the axes whose weights exceed this fraction of its largest weight.
_MIN_RELATIVE_AXIS_WEIGHT = 0.5
# These axes are undefined, and therefore constant, for a clip without voicing.
_VOICED_AXES = ("pitch", "pitch-movement", "roughness")
# A shorter tensor is taken for a voice vector of the wrong size, not for audio.
_MIN_TARGET_SAMPLES = 1_600
_CLASS_EPSILON = 1e-12
_PROMPT_CACHE_SIZE = 4_096


class VoiceLoss(nn.Module):
    """The distance of each waveform from its target, averaged over the batch.

    For a prompt, the distance is the mean negative log probability of its clauses, which is approximately
    `-log(match(prompt).score)`. For any other target, it is the mean Huber loss over the voice axes, in
    standard deviations of the reference voices; the recording axes are excluded. A waveform that lacks
    speech gets an additional penalty.

    The module moves itself to the device of the waveforms.

    Args:
        predictor: The model that scores the waveforms. The default is the bundled one.
    """

    def __init__(self, predictor: AttributePredictor | None = None) -> None:
        super().__init__()
        predictor = predictor or AttributePredictor.from_pretrained()
        self.voice = predictor.as_module()
        self.resamplers = nn.ModuleDict()
        self._space = get_engine(predictor).vector_space
        self._costs_by_prompt: dict[str, ClauseCosts] = {}

    def forward(
        self,
        waveforms: Tensor,
        lengths: Tensor | None,
        targets: LossTarget | Conditioning | Sequence[LossTarget],
        *,
        sample_rate: int,
        target_lengths: Tensor | None = None,
    ) -> Tensor:
        """Return the scalar loss. No gradient flows to `targets`.

        Args:
            waveforms: Padded audio of shape (batch, samples).
            lengths: (batch,) the number of valid samples in each row, or None if all are valid.
            targets: A target for each waveform, or a single one for all of them. A target is a prompt, a
                Description, a voice vector of shape (axes,) or a waveform of shape (samples,). The last two
                may be stacked in one tensor, and a `Conditioning` stands for its `vector`.
            sample_rate: The rate of `waveforms` and of any target waveforms, in Hz.
            target_lengths: (batch,) the number of valid samples in each row of a tensor of target
                waveforms. The default is `lengths` if both tensors have one shape, and otherwise all samples.
        """
        waveforms, lengths = validate_batch(waveforms, lengths)
        batch_size = len(waveforms)
        row_targets = _split_targets(targets, batch_size)
        is_padded_batch = isinstance(targets, Tensor) and targets.ndim > 1 and _is_waveform(targets)
        if is_padded_batch and target_lengths is None and row_targets[0].numel() == waveforms.shape[1]:
            target_lengths = lengths
        if target_lengths is not None and not all(map(_is_waveform, row_targets)):
            raise VoicelexError("target_lengths is given, but not all targets are waveforms. Omit it.")

        prompts = {}
        target_waveforms = {}
        target_vectors = {}
        for row, target in enumerate(row_targets):
            if isinstance(target, str):
                prompts[row] = target
            elif _is_waveform(target):
                target_waveforms[row] = target
            else:
                target_vectors[row] = self._to_target_vector(target, waveforms.device)

        measurement = self._measure_waveforms(waveforms, lengths, sample_rate)

        def select_rows(targets_by_row: dict[int, Any]) -> Measurement:
            return measurement.select_rows(_to_tensor(np.array(list(targets_by_row)), waveforms.device))

        losses = []
        if prompts:
            losses.append(self._sum_prompt_losses(select_rows(prompts), list(prompts.values())))
        if target_vectors:
            stacked_vectors = torch.stack(list(target_vectors.values()))
            losses.append(self._compute_vector_losses(select_rows(target_vectors), stacked_vectors).sum())
        if target_waveforms:
            reference = self._measure_targets(list(target_waveforms.values()), target_lengths, sample_rate)
            row_losses = self._compute_vector_losses(select_rows(target_waveforms), reference.vectors)
            # A random crop of a training clip can be silent, and then it says nothing about the voice.
            losses.append((row_losses * (1 - reference.speech_deficits)).sum())
        return torch.stack(losses).sum() / batch_size

    def _to_target_vector(self, target: Any, device: torch.device) -> Tensor:
        """Return the (axes,) voice vector of a target that is neither a prompt nor a waveform."""
        if not isinstance(target, Tensor | np.ndarray):
            target = self._space.project_description(target)
        axis_count = len(self._space.axes)
        if target.shape != (axis_count,):
            raise VoicelexError(
                f"a target has shape {tuple(target.shape)}; expected this model's voice vector of shape "
                f"({axis_count},), or a waveform of at least {_MIN_TARGET_SAMPLES} samples."
            )
        return _to_tensor(target, device)

    def _measure_waveforms(self, waveforms: Tensor, lengths: Tensor, sample_rate: int) -> Measurement:
        # Buffers created during a validation step in inference mode could not be used for training later.
        with torch.inference_mode(False):
            if sample_rate != SAMPLE_RATE and str(sample_rate) not in self.resamplers:
                self.resamplers[str(sample_rate)] = Resampler(sample_rate).to(self.voice.encoder.device)
            if self.voice.encoder.device != waveforms.device:
                self.to(waveforms.device)
        if sample_rate != SAMPLE_RATE:
            waveforms, lengths = self.resamplers[str(sample_rate)](waveforms, lengths)
        return measure_waveforms(self.voice, waveforms, lengths)

    def _measure_targets(
        self, targets: Sequence[Any], target_lengths: Tensor | None, sample_rate: int
    ) -> Measurement:
        """Measure target waveforms, each of shape (samples,) or (1, samples), as one padded batch."""
        device = self.voice.encoder.device
        rows = [_to_tensor(target, device).squeeze(0) for target in targets]
        for row in rows:
            if row.ndim != 1:
                raise VoicelexError(f"a target waveform has shape {tuple(row.shape)}; expected (samples,).")
        if target_lengths is None:
            target_lengths = torch.tensor([len(row) for row in rows])
        waveforms, lengths = validate_batch(pad_sequence(rows, batch_first=True), target_lengths)
        return self._measure_waveforms(waveforms, lengths, sample_rate)

    def _compute_vector_losses(self, measurement: Measurement, target_vectors: Tensor) -> Tensor:
        """Return the (batch,) losses for (batch, axes) `target_vectors`."""
        space = self._space
        device = target_vectors.device
        # The other clamped voice axis, "pauses", is rarely at its limit, so its own gradient suffices.
        vectors = measurement.vectors + measurement.surrogates * self._create_axis_mask(["whispering"])
        axis_weights = _to_tensor(space.voice_axis_mask / space.standard_deviations, device)
        differences = (vectors - target_vectors) * axis_weights
        axis_losses = F.huber_loss(differences, torch.zeros_like(differences), reduction="none")
        return axis_losses.sum(1) / space.voice_axis_mask.sum() + _compute_speech_penalties(measurement)

    def _sum_prompt_losses(self, measurement: Measurement, prompts: Sequence[str]) -> Tensor:
        """Evaluate the clauses of all the prompts as one flat batch, and sum each prompt's mean cost."""
        device = measurement.vectors.device
        prompt_costs = [self._get_clause_costs(prompt) for prompt in prompts]
        clause_counts = np.array([len(costs.centers) for costs in prompt_costs])
        costs = ClauseCosts.concatenate(prompt_costs, device)
        clause_rows = _to_tensor(np.repeat(np.arange(len(prompts)), clause_counts), device)
        vectors = measurement.vectors[clause_rows]
        surrogates = measurement.surrogates[clause_rows]

        magnitudes = costs.directions.abs()
        is_main_axis = magnitudes > _MIN_RELATIVE_AXIS_WEIGHT * magnitudes.amax(1, keepdim=True)
        z_scores = ((vectors + surrogates * is_main_axis) * costs.directions).sum(1) - costs.centers
        # The z-score of a class clause, whose direction is zero, is the logit of its probability.
        class_totals = (measurement.class_probabilities[clause_rows] * costs.class_weights).sum(1)
        class_logits = (class_totals + _CLASS_EPSILON).log() - (1 - class_totals).clamp_min(
            _CLASS_EPSILON
        ).log()
        z_scores = z_scores + class_logits * costs.class_weights.any(1)
        child_weights = (vectors * costs.childhood_directions).sum(1)
        clause_costs = costs.compute_costs(z_scores[None], child_weights[None])[0]

        # A whisper has no pitch to change, so a clause about pitch gets a gradient toward voicing.
        whisper_mask = self._create_axis_mask(["whispering"])
        is_unvoiced = (vectors * whisper_mask).sum(1) >= SPARSE_AXIS_SCALE
        needs_voicing = (is_main_axis * self._create_axis_mask(_VOICED_AXES)).amax(1)
        clause_costs = clause_costs + is_unvoiced * needs_voicing * (surrogates * whisper_mask).sum(1)

        mean_costs = clause_costs / _to_tensor(np.repeat(clause_counts, clause_counts), device)
        return mean_costs.sum() + _compute_speech_penalties(measurement).sum()

    def _create_axis_mask(self, names: Sequence[str]) -> Tensor:
        """Return a float mask of shape (axes,) that is 1 for the axes in `names`."""
        return _to_tensor(np.isin(self._space.axes, names).astype(float), self.voice.encoder.device)

    def _get_clause_costs(self, prompt: str) -> ClauseCosts:
        if prompt not in self._costs_by_prompt:
            if len(self._costs_by_prompt) >= _PROMPT_CACHE_SIZE:
                self._costs_by_prompt.clear()
            constraints = self._space.compile_query(prompt).constraints
            self._costs_by_prompt[prompt] = ClauseCosts.from_constraints(constraints)
        return self._costs_by_prompt[prompt]


def _is_waveform(target: Any) -> bool:
    is_array = isinstance(target, Tensor | np.ndarray) and target.ndim > 0
    return is_array and target.shape[-1] >= _MIN_TARGET_SAMPLES


def _split_targets(targets: Any, batch_size: int) -> list[Any]:
    """Return one target for each of `batch_size` rows."""
    if isinstance(targets, Conditioning):
        targets = targets.vector
    if isinstance(targets, Tensor | np.ndarray) and (targets.ndim < 2 or len(targets) == 1):
        return [targets.reshape(-1)] * batch_size
    if isinstance(targets, str) or not isinstance(targets, Iterable):
        return [targets] * batch_size
    targets = list(targets)
    if len(targets) != batch_size:
        raise VoicelexError(
            f"got {len(targets)} targets for {batch_size} waveforms. "
            "Pass one target for each waveform, or a single target."
        )
    return targets


def _compute_speech_penalties(measurement: Measurement) -> Tensor:
    """Return (batch,) penalties, which are 0 for the clips that have enough speech."""
    return measurement.speech_deficits * (_NO_SPEECH_PENALTY + measurement.detector_costs)


def _to_tensor(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return `array` on `device` as detached float32 or int64, without synchronizing."""
    tensor = array.detach() if isinstance(array, Tensor) else torch.tensor(array)
    dtype = torch.float32 if tensor.is_floating_point() else torch.long
    # A non-blocking copy to the host could be read before it has finished.
    return tensor.to(device, dtype, non_blocking=device.type != "cpu")
