"""The results of the search tab, as HTML fragments. A `VoicelexError` is displayed instead of raised."""

import base64
from collections.abc import Iterator

from voicelex.app.text_stages import TextStage, generate_text_stages
from voicelex.app.uploads import Upload
from voicelex.audio.excerpts import create_excerpt_uri
from voicelex.corpus.export import format_hits_csv
from voicelex.corpus.voice_index import Hit, VoiceIndex
from voicelex.description import Description
from voicelex.display import format_multiple_speakers_warning
from voicelex.errors import VoicelexError
from voicelex.pages import render_template
from voicelex.predictor import get_engine

_EXCERPT_SECONDS = 15


def generate_search_fragments(
    index: VoiceIndex, prompt: str, example: Upload | None, hit_count: int
) -> Iterator[str]:
    """Yield the hits of a search, with captions, players and a CSV download. Each fragment replaces the last.

    If either the prompt or the example is unusable, the search uses the other and says so.

    Args:
        index: The index to search.
        prompt: The search prompt. It can be blank.
        example: An uploaded file that the hits should resemble, or None.
        hit_count: The maximum number of hits.
    """
    if not prompt.strip() and example is None:
        yield render_template("app/search_hint.html")
        return
    yield render_template("app/hits.html", status="Searching.", errors=[], hits=[])
    like = None
    errors = []
    if example:
        try:
            like = index.predictor.describe(example.clip)
        except VoicelexError as error:
            errors.append(f"The example clip was not used: {error}")
    example_name = example.clip.name if example else ""
    for stage in generate_text_stages(get_engine(index.predictor).scorer, [], prompt):
        stage_errors = [*errors, stage.error] if stage.error else errors
        yield _render_hits(
            index, stage, like, example_name=example_name, errors=stage_errors, hit_count=hit_count
        )


def _render_hits(
    index: VoiceIndex,
    stage: TextStage,
    like: Description | None,
    *,
    example_name: str,
    errors: list[str],
    hit_count: int,
) -> str:
    query = None
    if stage.prompt.strip():
        try:
            query = index.space.compile_query(stage.prompt)
        except VoicelexError as error:
            errors = [*errors, f"The words were not used: {error}"]
    hits = []
    if query or like:
        try:
            hits = index.search(query, like=like, top=hit_count)
        except VoicelexError as error:
            errors = [*errors, str(error)]
    return render_template(
        "app/hits.html",
        status=stage.status,
        errors=errors,
        query=query,
        example_name=example_name if like else None,
        example_warning=format_multiple_speakers_warning(example_name)
        if like and like.several_speakers
        else None,
        hits=[(hit, index.generate_caption(hit), _try_create_excerpt(hit)) for hit in hits],
        csv_base64=base64.b64encode(format_hits_csv(hits).encode()).decode(),
    )


def _try_create_excerpt(hit: Hit) -> str | VoicelexError:
    """Return the audio as a data URI, so that the server never has to serve a corpus file."""
    try:
        return create_excerpt_uri(hit.clip, seconds=_EXCERPT_SECONDS)
    except VoicelexError as error:
        return error
