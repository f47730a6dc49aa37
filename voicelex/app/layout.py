"""The app's Gradio components, and the events that connect them to the views."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, get_args

import gradio as gr

from voicelex.app.describe_view import DescribeView, PredictorLoader
from voicelex.app.search_view import generate_search_fragments
from voicelex.app.uploads import Upload, create_upload
from voicelex.captions.styles import CaptionStyle
from voicelex.checkpoint.format import Location
from voicelex.corpus.voice_index import VoiceIndex
from voicelex.encoders.backbone_config import ModelSize
from voicelex.pages import render_template
from voicelex.predictor import AttributePredictor

_UPLOAD_CLEANUP_INTERVAL_SECONDS = 3_600
_MAX_UPLOAD_AGE_SECONDS = 6 * 3_600
_SIZE_CHOICES = [("base: fast, works offline", "base"), ("large: adds accent and language", "large")]
_DETECT_SPEAKER_COUNT = 0
# On a phone the results are below the inputs, so each new one is scrolled into view.
_RESULT_SCRIPT = """watch("value", () => {
  const result = element.querySelector(".result");
  const top = result?.getBoundingClientRect().top;
  if (top < 0 || top > innerHeight / 3) result.scrollIntoView();
});"""
_PLAYER_SCRIPT = """element.addEventListener("click", ({ target }) => {
  if (target.matches(".remove")) trigger("clear");
});"""


def build_app(
    annotations: Location | None = None, *, predictor: AttributePredictor | None = None
) -> gr.Blocks:
    """Build the Gradio app without launching it.

    Args:
        annotations: A file that `annotate` wrote. Without one, the search tab shows instructions.
        predictor: The only model to offer. By default, the page offers both sizes of the bundled model.
    """
    if predictor is not None:
        return create_blocks(annotations, predictor, None)
    return create_blocks(annotations, _load_bundled_predictor("base"), _load_bundled_predictor)


def create_blocks(
    annotations: Location | None, predictor: AttributePredictor, load_predictor: PredictorLoader | None
) -> gr.Blocks:
    """Build the app as `build_app` does. It offers a choice of size only with `load_predictor`."""
    index = None if annotations is None else VoiceIndex.load(annotations, predictor=predictor)
    with gr.Blocks(
        title="voicelex",
        fill_width=True,
        analytics_enabled=False,
        delete_cache=(_UPLOAD_CLEANUP_INTERVAL_SECONDS, _MAX_UPLOAD_AGE_SECONDS),
    ) as app:
        gr.HTML(render_template("app/header.html"), js_on_load=render_template("app/controls.js"))
        with gr.Tab("Describe a voice"):
            _build_describe_tab(predictor, load_predictor)
        with gr.Tab("Search a corpus"):
            if index is None:
                gr.HTML(render_template("app/no_corpus.html"))
            else:
                _build_search_tab(index)
    return app


def _load_bundled_predictor(size: ModelSize) -> AttributePredictor:
    return AttributePredictor.from_pretrained(size=size)


def _build_describe_tab(predictor: AttributePredictor, load_predictor: PredictorLoader | None) -> None:
    view = DescribeView(predictor, load_predictor or (lambda _: predictor))
    speaker_count_choices = [("Detect", _DETECT_SPEAKER_COUNT)] + [
        (str(count), count) for count in range(1, 9)
    ]
    # The count belongs to one clip. It is created first, so that the clip box can reset it.
    speaker_count = gr.Dropdown(
        speaker_count_choices,
        value=_DETECT_SPEAKER_COUNT,
        label="Number of speakers in this clip",
        filterable=False,
        render=False,
    )
    with gr.Row():
        with gr.Column(scale=2):
            upload = _create_clip_box("Drop an audio or video file, or choose one", "clip", [speaker_count])
            words = _create_text_input("Words to score", "warm, husky, like a newsreader")
            prompt = _create_text_input("A prompt to check", "A calm older woman, in a quiet room")
            button = gr.Button("Describe", variant="primary")
            size = gr.Radio(_SIZE_CHOICES, value=predictor.size, label="Model", visible=bool(load_predictor))
            with gr.Accordion("Options", open=False):
                speaker_count.render()
                reference = gr.Radio(["all", "female", "male"], value="all", label="Reference voices")
                style = gr.Radio(get_args(CaptionStyle), value="plain", label="Caption style")
        with gr.Column(scale=3):
            output = _create_output("app/describe_hint.html", "description")
    inputs = [upload, words, prompt, size, speaker_count, reference, style]
    triggers = [control.change for control in (upload, size, speaker_count, reference, style)]
    triggers += [words.submit, prompt.submit, button.click]
    _connect_event(triggers, view.generate_fragments, inputs, [output])


def _build_search_tab(clip_index: VoiceIndex) -> None:
    indexes = {"speakers": clip_index.by_speaker(), "clips": clip_index}
    index_choices = [(f"{len(index.hits):,} {name}", name) for name, index in indexes.items()]

    def generate_fragments(
        prompt: str, example: Upload | None, index_name: str, hit_count: int
    ) -> Iterator[str]:
        yield from generate_search_fragments(indexes[index_name], prompt, example, hit_count)

    with gr.Row():
        with gr.Column(scale=2):
            prompt = _create_text_input("The voice that you want", "A deep, calm older man")
            button = gr.Button("Search", variant="primary")
            example = _create_clip_box("Drop an example clip. Words then say what to change", "like")
            with gr.Accordion("Options", open=False):
                index_name = gr.Radio(index_choices, value="speakers", label="Search among")
                hit_count = gr.Radio([5, 10, 25, 50], value=10, label="Hits")
        with gr.Column(scale=3):
            output = _create_output("app/search_hint.html", "hits")
    triggers = [prompt.submit, button.click, example.change, index_name.change, hit_count.change]
    _connect_event(triggers, generate_fragments, [prompt, example, index_name, hit_count], [output])


def _create_clip_box(label: str, element_id: str, clip_options: Sequence[gr.Dropdown] = ()) -> gr.State:
    """Create a box that takes a file or a recording, and return the state that holds its `Upload` or None.

    `gr.Audio` is unsuitable, because it accepts only audio MIME types and no drop once it has a clip.

    Args:
        label: The text of the button that opens a file.
        element_id: The HTML id of the box.
        clip_options: Controls that return to their initial values whenever the clip changes.
    """
    upload_state = gr.State(None)
    with gr.Column(elem_id=element_id, elem_classes="clip-box"):
        button = gr.UploadButton(label, elem_classes="choose-file")
        player = gr.HTML(render_template("app/player.html", upload=None), js_on_load=_PLAYER_SCRIPT)

    def replace_clip(path: str | None = None) -> list[Any]:
        upload = create_upload(path, button.move_resource_to_block_cache) if path else None
        initial_values = [control.value for control in clip_options]
        return [upload, render_template("app/player.html", upload=upload), *initial_values]

    outputs = [upload_state, player, *clip_options]
    _connect_event([button.upload], replace_clip, [button], outputs, show_progress="minimal")
    _connect_event([player.clear], replace_clip, [], outputs)
    return upload_state


def _create_output(template_name: str, element_id: str) -> gr.HTML:
    return gr.HTML(render_template(template_name), js_on_load=_RESULT_SCRIPT, elem_id=element_id)


def _create_text_input(label: str, placeholder: str) -> gr.Textbox:
    return gr.Textbox("", label=label, placeholder=placeholder, max_lines=4)


def _connect_event(
    triggers: Sequence[Any],
    handler: Callable[..., Any],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    *,
    show_progress: Literal["hidden", "minimal"] = "hidden",
) -> None:
    # The default trigger mode would drop an event that occurs while a request is pending.
    gr.on(
        triggers,
        handler,
        inputs,
        outputs,
        trigger_mode="always_last",
        show_progress=show_progress,
        api_visibility="private",
    )
