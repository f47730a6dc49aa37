"""The inference steps behind `AttributePredictor`: encode clips, run the head and score a vocabulary."""

import copy
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np
import torch

from voicelex.audio.source import Audio
from voicelex.checkpoint.format import Checkpoint
from voicelex.checkpoint.model_card import create_predictor_card
from voicelex.description import Description, validate_fingerprints
from voicelex.diarization.detection import has_multiple_speakers
from voicelex.encoders.backbone_config import ModelSize
from voicelex.encoders.base import Device
from voicelex.encoders.features import ClipFeatures, SpeakerSimilarityThresholds
from voicelex.errors import AudioError, VoicelexError
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import Prediction
from voicelex.model import ModelComponents, create_checkpoint
from voicelex.prompts.vocabulary import get_scaled_vocabulary
from voicelex.runtime.devices import PerProcessPipeline
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.scoring import calibration
from voicelex.scoring.class_layout import ClassLayout
from voicelex.scoring.scorer import Scorer, Vocabulary
from voicelex.text.backends import TextBackend
from voicelex.vector_space import VoiceSpace

logger = logging.getLogger(__name__)

VocabularyWords = Iterable[str] | None  # None selects the rated words
ReferenceVoices = str | Sequence[Description]  # "all", "female", "male", or the group's Descriptions

_SCORING_BATCH_SIZE = 32


class InferenceEngine:
    """Holds a model's encoder pipeline, head and scorer, and exposes each step of inference separately.

    This class is internal. Packages that stream clips or keep their features obtain it with
    `voicelex.predictor.get_engine`. It can be pickled, for use in a worker process.

    Attributes:
        head: Maps clip features to voice vectors.
        head_name: The head's key in the checkpoint.
        scorer: Maps words and phrases to directions and score tables.
        fingerprint: Identifies the weights, as "<encoder fingerprint>-<head fingerprint>".
        encoder_fingerprint: Identifies the encoder's weights. Embeddings are comparable only if it is equal.
        size: "large" if the model has a backbone, and otherwise "base".
        model_card: The checkpoint's README, or None to generate one when saving.
    """

    def __init__(
        self,
        components: ModelComponents,
        *,
        text_backend: TextBackend | str | None = None,
        max_batch_seconds: float | None = None,
    ) -> None:
        device = None if components.on_default_device else str(components.pipeline.encoder.device)
        self.head = components.head
        self.head_name = components.head_name
        self.fingerprint = components.fingerprint
        self.size: ModelSize = "base" if components.pipeline.backbone is None else "large"
        self.model_card = components.card
        self.scorer = Scorer(self.head, self.fingerprint, text_backend, components.definitions, device)
        self.encoder_fingerprint = components.pipeline.fingerprint
        pipeline = EncoderPipeline(
            encoder=components.pipeline.encoder,
            external_encoder=components.pipeline.external_encoder,
            precision=components.pipeline.precision,
            head=self.head,
            max_batch_seconds=max_batch_seconds,
            backbone=components.pipeline.backbone,
        )
        self._per_process_pipeline = PerProcessPipeline.from_pipeline(pipeline, device)

    @property
    def pipeline(self) -> EncoderPipeline:
        """The encoder pipeline of the current process."""
        return self._per_process_pipeline.pipeline

    @property
    def device(self) -> torch.device:
        """The encoder's device in the current process."""
        return self.pipeline.encoder.device

    @property
    def requested_device(self) -> Device:
        """The device that the user requested, or None if each process selects its own default."""
        return self._per_process_pipeline.requested_device

    @property
    def similarity_thresholds(self) -> SpeakerSimilarityThresholds:
        """The cosine similarities at which this encoder's embeddings count as one speaker."""
        return self.pipeline.encoder.similarity_thresholds

    @property
    def vector_space(self) -> VoiceSpace:
        """The space of this model's voice vectors."""
        return VoiceSpace(self.scorer, self.fingerprint)

    @cached_property
    def embedding_only_scorer(self) -> Scorer:
        """The scorer for embeddings without audio, whose measured axes are constant."""
        head = self.head.to_embedding_only()
        classes = ClassLayout() if self.head.backbone_layers else None  # a backbone needs audio
        return self.scorer.copy_with_head(head, self.fingerprint, self.scorer.definitions, classes)

    def copy_for_device(self, device: Device) -> Self:
        """Return a shallow copy whose encoder moves to `device` in the process that first uses it."""
        engine = copy.copy(self)
        engine._per_process_pipeline = self._per_process_pipeline.copy_to_device(device)
        return engine

    def find_vector_space(self, model_fingerprint: str) -> VoiceSpace | None:
        """Return the space of the voice vectors that the model `model_fingerprint` produced.

        The result is None unless that model is this one, or an earlier one whose axes this head can compute.
        """
        if model_fingerprint == self.fingerprint:
            return self.vector_space
        if not isinstance(self.head, AxesHead) or model_fingerprint not in self.head.compatible_axis_sets:
            return None
        earlier_head = replace(self.head, axis_records=self.head.compatible_axis_sets[model_fingerprint])
        definitions = {
            word: direction.project_onto_axes(self.head.axes, earlier_head.axes)
            for word, direction in self.scorer.definitions.items()
        }
        scorer = self.scorer.copy_with_head(earlier_head, model_fingerprint, definitions)
        return VoiceSpace(scorer, self.fingerprint)

    def encode(
        self, clips: Iterable[Audio], *, sample_rate: int | None = None, channel: int | None = None
    ) -> Iterator[ClipFeatures | AudioError]:
        """Yield each clip's features in order, or its AudioError if the clip is invalid."""
        return self.pipeline.encode_clips(clips, sample_rate=sample_rate, channel=channel)

    def encode_or_raise(
        self, clips: Iterable[Audio], *, sample_rate: int | None = None, channel: int | None = None
    ) -> Iterator[ClipFeatures]:
        """Yield each clip's features in order, and raise AudioError at the first invalid clip."""
        return self.pipeline.encode_clips_or_raise(clips, sample_rate=sample_rate, channel=channel)

    def build_vocabulary(
        self,
        vocab: VocabularyWords = None,
        reference: ReferenceVoices = "all",
        *,
        embedding_only: bool = False,
    ) -> Vocabulary:
        """Compile words for scoring against a reference group.

        Args:
            vocab: Words or phrases, or None for the rated words.
            reference: The voices that scores are relative to.
            embedding_only: Whether the voices to score are embeddings without audio.
        """
        scorer = self.embedding_only_scorer if embedding_only else self.scorer
        return get_scaled_vocabulary(scorer, vocab, self._resolve_reference(reference))

    def define_word(self, word: str, weights: Mapping[str, float]) -> None:
        """Define `word` as a weighted sum of other words or axes."""
        self.scorer.define_word(word, weights)
        # The cached scorer holds a copy of the previous definitions.
        vars(self).pop("embedding_only_scorer", None)

    def describe_features(
        self, clip_features: Iterable[ClipFeatures], vocabulary: Vocabulary
    ) -> Iterator[Description]:
        """Yield one Description for each clip's features, in order."""
        for batch in batched(clip_features, _SCORING_BATCH_SIZE, strict=False):
            yield from self._create_descriptions(batch, self._get_prediction(batch), vocabulary)

    def describe_pooled_features(
        self, clip_features: Sequence[ClipFeatures], vocabulary: Vocabulary
    ) -> Description:
        """Describe one speaker by the mean of their clips' predictions, weighted by seconds of speech.

        Clips with multiple speakers are excluded, unless all the clips have them. The speaker rows of an
        annotation file are pooled in the same way.
        """
        selected = [features for features in clip_features if not has_multiple_speakers(features)]
        if not selected:
            selected = list(clip_features)
        if excluded_count := len(clip_features) - len(selected):
            logger.warning(
                "%d of %d clips hold several people, and are left out.", excluded_count, len(clip_features)
            )
        speech_seconds = [features.speech_seconds for features in selected]
        weights = np.array(speech_seconds, dtype=np.float32) / sum(speech_seconds)
        prediction = self._get_prediction(selected)
        mean_prediction = Prediction._make((weights @ values)[None] for values in prediction)
        pooled_classes = self.scorer.classes.pool_clips(prediction.class_probabilities, weights)
        mean_prediction = mean_prediction._replace(class_probabilities=pooled_classes[None])
        return next(self._create_descriptions([ClipFeatures.merge(selected)], mean_prediction, vocabulary))

    def to_checkpoint(self) -> Checkpoint:
        """Return a checkpoint with the encoder, this head, the defined words and the model card."""
        model_card = self.model_card or create_predictor_card()
        heads = {self.head_name: self.head}
        return create_checkpoint(self.pipeline, heads, self.scorer.definitions, model_card)

    def _get_prediction(self, clip_features: Sequence[ClipFeatures]) -> Prediction:
        """Return the head's results from the encoding pass, or run the head if a clip has none."""
        rows = []
        for features in clip_features:
            if features.prediction is None or features.prediction.head_fingerprint != self.head.fingerprint:
                return self.head.predict(clip_features)
            rows.append(features.prediction.values)
        return self.head.split_prediction(np.array(rows))

    def _create_descriptions(
        self, clip_features: Sequence[ClipFeatures], prediction: Prediction, vocabulary: Vocabulary
    ) -> Iterator[Description]:
        speech_seconds = np.array([features.speech_seconds for features in clip_features])
        scorer = self.embedding_only_scorer if clip_features[0].is_embedding_only else self.scorer
        class_probabilities = scorer.classes.apply_conditions(prediction.class_probabilities)
        scores = vocabulary.table.compute_scores(prediction.vectors, speech_seconds, class_probabilities)
        for row, features in enumerate(clip_features):
            yield Description(
                scores=vocabulary.rank_scores(scores[row]),
                vector=prediction.vectors[row],
                _outputs=prediction.outputs[row],
                _intensities=prediction.intensities[row],
                _probabilities=prediction.probabilities[row],
                _class_probabilities=class_probabilities[row],
                _features=features,
                _vocabulary=vocabulary,
                _scorer=scorer,
            )

    def _resolve_reference(self, reference: ReferenceVoices) -> str | calibration.ReferenceGroup:
        if isinstance(reference, str):
            return reference
        descriptions = list(reference) if isinstance(reference, Iterable) else [reference]
        if not descriptions:
            raise VoicelexError("reference is empty. Pass at least one Description.")
        validate_fingerprints(descriptions, self.fingerprint)
        vectors = np.array([description.vector for description in descriptions])
        return calibration.ReferenceGroup.from_vectors(vectors)
