"""The results of the describe tab, as HTML fragments. A `VoicelexError` is displayed instead of raised."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from voicelex import display
from voicelex.app.text_stages import TextStage, generate_text_stages
from voicelex.app.uploads import Upload
from voicelex.captions.styles import CaptionStyle
from voicelex.description import (
    Description,
    DiarizedSpeaker,
    Explanation,
    create_chart_rows,
    get_clip_features,
)
from voicelex.encoders.backbone_config import ModelSize
from voicelex.errors import VocabularyError, VoicelexError
from voicelex.pages import render_template
from voicelex.predictor import AttributePredictor, get_engine
from voicelex.prompts.match import Match
from voicelex.text.normalization import split_word_list

type PredictorLoader = Callable[[ModelSize], AttributePredictor]

_CACHED_CLIP_COUNT = 8
_LOADING_MESSAGES = {
    "base": "Loading the base model.",
    "large": "Loading the large model. Its first use downloads about 1 GB, which can take minutes.",
}


class DescribeView:
    """Describes uploads. It keeps recent clips' features, so that new words need no encoding.

    Args:
        predictor: The initial model.
        load_predictor: Loads the model of another size when it is first requested.
    """

    def __init__(self, predictor: AttributePredictor, load_predictor: PredictorLoader) -> None:
        self._predictors = {predictor.size: predictor}
        self._load_predictor = load_predictor
        self._get_speakers = lru_cache(_CACHED_CLIP_COUNT)(_describe_speakers)

    def generate_fragments(
        self,
        upload: Upload | None,
        words: str,
        prompt: str,
        size: ModelSize,
        speaker_count: int,
        reference: str,
        style: CaptionStyle,
    ) -> Iterator[str]:
        """Yield a fragment before each slow step, and then the description of each speaker.

        Args:
            upload: The uploaded file, or None to render instructions.
            words: Words to score, separated as for `split_word_list`. Blank selects the rated words.
            prompt: A prompt to match each speaker against. It can be blank.
            size: The size of the model.
            speaker_count: The number of speakers, or 0 to detect it.
            reference: The group that scores are relative to: "all", "female" or "male".
            style: The caption style.
        """
        if upload is None:
            yield render_template("app/describe_hint.html")
            return
        try:
            if size not in self._predictors:
                yield _render_result(upload, status=_LOADING_MESSAGES[size])
                self._predictors[size] = self._load_predictor(size)
            predictor = self._predictors[size]
            yield _render_result(upload, status="Analyzing the audio.")
            speakers = self._get_speakers(predictor, upload, speaker_count)
            for stage in generate_text_stages(get_engine(predictor).scorer, split_word_list(words), prompt):
                yield _render_speakers(predictor, upload, speakers, stage, reference=reference, style=style)
        except VoicelexError as error:
            yield _render_result(upload, errors=[error])


def _describe_speakers(
    predictor: AttributePredictor, upload: Upload, speaker_count: int
) -> list[DiarizedSpeaker]:
    """Diarize the upload only if multiple speakers are requested or detected."""
    if speaker_count <= 1:
        description = predictor.describe(upload.clip)
        if speaker_count == 1 or not description.several_speakers:
            return [DiarizedSpeaker(description, turns=[], channel=None)]
    return predictor.describe_conversation(upload.clip, speakers=speaker_count or None)


def _render_speakers(
    predictor: AttributePredictor,
    upload: Upload,
    speakers: Sequence[DiarizedSpeaker],
    stage: TextStage,
    *,
    reference: str,
    style: CaptionStyle,
) -> str:
    """Score the text of `stage` for each speaker. If it has no valid word, the rated words are scored."""
    explanations, errors = _explain_words(predictor, stage.words)
    engine = get_engine(predictor)
    vocabulary = engine.build_vocabulary(
        [explanation.word for explanation in explanations] or None, reference
    )
    speaker_features = [get_clip_features(speaker.description) for speaker in speakers]
    descriptions = list(engine.describe_features(speaker_features, vocabulary))
    matches: Sequence[Match | None] = [None] * len(speakers)
    try:
        matches = [_match_prompt(description, stage.prompt) for description in descriptions]
    except VoicelexError as error:
        errors.append(f"The prompt was not checked: {error}")
    return _render_result(
        upload,
        status=stage.status,
        errors=[stage.error, *errors] if stage.error else errors,
        results=list(zip(speakers, descriptions, matches, strict=True)),
        explanations=explanations,
        size=predictor.size,
        style=style,
        reference=reference,
    )


def _explain_words(
    predictor: AttributePredictor, words: Sequence[str]
) -> tuple[list[Explanation], list[str]]:
    """Return the explanations of the valid words, and a message for each other word."""
    explanations = []
    errors = []
    for word in words:
        try:
            explanations.append(predictor.explain(word))
        except VocabularyError as error:
            errors.append(f"Not scored: {error}")
    return explanations, errors


def _match_prompt(description: Description, prompt: str) -> Match | None:
    return description.match(prompt) if prompt.strip() else None


def _render_result(upload: Upload, **variables: Any) -> str:
    defaults: dict[str, Any] = {"status": None, "errors": [], "results": []}
    return render_template(
        "app/description.html",
        upload=upload,
        display=display,
        create_chart_rows=create_chart_rows,
        **defaults | variables,
    )
