"""End-to-end tests of `voicelex app`, which runs in a subprocess and is driven through a browser."""

import base64
import json
import os
import shutil
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import psutil
import pytest
import soundfile
import urllib3
from playwright.sync_api import expect

from tests.browser import (
    DESKTOP_VIEWPORT,
    PHONE_VIEWPORT,
    download_csv_rows,
    fits_viewport,
    launch_browser,
    open_page,
)
from tests.support import MAN_PATH, WOMAN_PATH, run_python, serve_http
from voicelex import VoicelexError
from voicelex.audio.source import Clip
from voicelex.corpus import annotate, search

# A spreadsheet formula, HTML, template expressions and Markdown, all of which must be shown as plain text.
INJECTION_TEXT = "=1+1 <img src=x onerror=boom()> ${6*7} {{value}} **b**"
SEARCH_PROMPT = "a deep man with a Welsh accent"
SEARCH_PROMPT_LABEL = "The voice that you want"
UNSUPPORTED_PROMPT_MESSAGE = "says nothing that this model can hear"
# Runs the command line with an audit hook that logs and blocks any network access beyond loopback.
AUDITED_MAIN = """
import sys
def audit_network(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments[0] if "get" in event else arguments[1]
        host = address[0] if isinstance(address, tuple) else address
        if host not in ("127.0.0.1", "127.0.0.2", "::1", "localhost"):
            print(event, host, file=log_file, flush=True)
            raise OSError("not loopback")
log_file = open("network.log", "w")
sys.addaudithook(audit_network)
from voicelex.cli.main import main
sys.exit(main())
"""
# Replaces the microphone with a loop of the clip at the URL `window.speechUrl`.
FAKE_MICROPHONE_SCRIPT = """navigator.mediaDevices.getUserMedia = async () => {
  const context = new AudioContext();
  const source = context.createBufferSource();
  const destination = context.createMediaStreamDestination();
  const response = await fetch(window.speechUrl);
  source.buffer = await context.decodeAudioData(await response.arrayBuffer());
  source.connect(destination);
  source.loop = true;
  source.start();
  window.microphoneContext = context;
  return destination.stream;
};"""
# Drops a file, and returns whether the page canceled both events. If not, the browser opens the file.
DROP_SCRIPT = """(element, [name, bytesBase64]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(bytesBase64), (text) => text.charCodeAt(0))], name));
  const options = { dataTransfer, bubbles: true, cancelable: true };
  return ["dragover", "drop"].every((type) => !element.dispatchEvent(new DragEvent(type, options)));
}"""
# Returns the WCAG contrast ratio of an element's text against the app's background.
CONTRAST_SCRIPT = """(element) => {
  const { backgroundColor } = getComputedStyle(document.querySelector("gradio-app"));
  const luminances = [getComputedStyle(element).color, backgroundColor].map((color) => {
    const [red, green, blue] = color.match(/\\d+/g).map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  });
  return Math.max(...luminances) / Math.min(...luminances);
}"""


class RunningApp(NamedTuple):
    url: str
    process: psutil.Popen
    directory: Path


def write_annotations(directory, predictor, corpus_directory):
    """Write voices.jsonl. It includes a segment, and a clip whose file no longer exists."""
    deleted_path = directory / "deleted.flac"
    shutil.copy(MAN_PATH, deleted_path)
    speakers = ("f2", "f6", "m1", "m5")
    rows = [{"audio": str(corpus_directory / name / "0.wav"), "speaker": name} for name in speakers]
    rows.append({"audio": WOMAN_PATH, "speaker": INJECTION_TEXT, "offset": 1, "duration": 5})
    rows.append({"audio": str(deleted_path), "speaker": "deleted"})
    (directory / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    annotate(directory / "in.jsonl", directory / "voices.jsonl", predictor=predictor)
    deleted_path.unlink()


def create_permissive_environment(directory):
    """Return environment variables that enable every Gradio feature that the app must keep disabled."""
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return environment | {
        "GRADIO_SERVER_NAME": "127.0.0.2",
        "GRADIO_SHARE": "True",
        "GRADIO_ANALYTICS_ENABLED": "True",
        "GRADIO_ALLOWED_PATHS": str(directory),
        "TMPDIR": str(directory / "tmp"),
    }


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def app(predictor, corpus_directory, tmp_path_factory):
    """The running app. Teardown checks its exit status, its network log and the deletion of uploads."""
    directory = tmp_path_factory.mktemp("app")
    write_annotations(directory, predictor, corpus_directory)
    (directory / "tmp" / "gradio").mkdir(parents=True)
    port = find_free_port()
    url = f"http://127.0.0.1:{port}/"
    command = [sys.executable, "-c", AUDITED_MAIN, "app", "voices.jsonl", "--port", str(port)]
    environment = create_permissive_environment(directory)
    with psutil.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith(f"Open {url} ")
            yield RunningApp(url, process, directory)
        finally:
            process.terminate()
        assert process.wait(60) == 0
    assert not (directory / "network.log").read_text()
    assert not list((directory / "tmp").rglob("*.flac")), "uploads must be deleted when the app exits"


@pytest.fixture(scope="module")
def browser_tab(app):
    """A tab that blocks requests to other hosts. Teardown checks that the page attempted none."""
    external_urls = []

    def block_request(route):
        external_urls.append(route.request.url)
        route.abort()

    with launch_browser() as browser, open_page(browser, "about:blank") as tab:
        tab.route(lambda url: url.startswith("http") and not url.startswith(app.url), block_request)
        # A request that the content security policy blocks never reaches the route.
        tab.expose_function("reportViolation", lambda url: external_urls.append(url))
        tab.add_init_script(
            "addEventListener('securitypolicyviolation', (event) => reportViolation(event.blockedURI))"
        )
        tab.add_init_script(FAKE_MICROPHONE_SCRIPT)
        yield tab
    assert not external_urls


@pytest.fixture
def page(browser_tab, app):
    """The app, freshly loaded."""
    return load_app(browser_tab, app)


def load_app(tab, app):
    tab.set_viewport_size(DESKTOP_VIEWPORT)
    tab.goto(app.url)
    expect(tab.locator("#description")).to_contain_text("Drop an audio or video file")
    return tab


def open_search_tab(page):
    page.get_by_role("tab", name="Search a corpus").click()
    # Gradio renders a tab when it is first opened.
    expect(page.locator("#hits")).to_contain_text("Describe the voice")


def upload_audio(page, element_id, path):
    page.locator(f"#{element_id} input[type=file]").first.set_input_files(path)


def drop_file(page, selector, path):
    file = [Path(path).name, base64.b64encode(Path(path).read_bytes()).decode()]
    assert page.locator(selector).evaluate(DROP_SCRIPT, file)


def write_video(path, samples):
    """Write a Matroska file, which browsers label as a video, with one audio stream."""
    with av.open(path, "w") as container:
        stream = container.add_stream("pcm_s16le", rate=16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = 16_000
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode()])


def submit_text(page, label, text):
    page.get_by_label(label).fill(text)
    page.get_by_label(label).press("Enter")


def get_describe_error(predictor, path):
    with pytest.raises(VoicelexError) as error_info:
        predictor.describe(Clip(path, label=path.name))
    return str(error_info.value)


def assert_fits_phone_viewport(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    assert fits_viewport(page)
    page.set_viewport_size(DESKTOP_VIEWPORT)


class TestDescribeTab:
    """These tests share one loaded page, because loading the app takes several seconds."""

    @pytest.fixture(scope="class")
    @staticmethod
    def description(predictor):
        return predictor.describe(WOMAN_PATH)

    @pytest.fixture(scope="class")
    @staticmethod
    def page(browser_tab, app):
        load_app(browser_tab, app)
        upload_audio(browser_tab, "clip", WOMAN_PATH)
        expect(browser_tab.locator("#description .caption")).to_be_visible()
        return browser_tab

    def test_upload_shows_default_description(self, page, description):
        submit_text(page, "Words to score", "")
        output = page.locator("#description")
        expect(output.locator(".words .score")).to_have_count(44)
        expect(output.locator(".caption")).to_have_text(description.to_prompt())
        top_emotion = next(iter(description.emotions))
        for text in (f"about {description.age_years:.0f}", top_emotion, "SNR", "woman.flac"):
            expect(output).to_contain_text(text)

    def test_word_shows_trust_and_details_on_demand(self, page):
        submit_text(page, "Words to score", "feminine")
        row = page.locator("#description .words .row")
        expect(row).to_have_count(1)
        expect(row.locator("summary")).to_contain_text("trust: good")
        expect(row.get_by_text("against LibriTTS-P")).to_be_hidden()
        row.locator("summary").click()
        expect(row.get_by_text("against LibriTTS-P")).to_be_visible()

    def test_invalid_word_leaves_other_words(self, page):
        submit_text(page, "Words to score", "deep; ???\ncalm")
        expect(page.locator("#description").get_by_role("alert")).to_contain_text("???")
        expect(page.locator("#description .words .score")).to_have_count(2)

    def test_verdicts_have_enough_contrast_in_both_themes(self, page):
        submit_text(page, "A prompt to check", "a man, not whispering")
        expect(page.locator("#description .match")).to_contain_text("whispering")
        for is_dark in (True, False):
            page.evaluate("(isDark) => document.body.classList.toggle('dark', isDark)", is_dark)
            for verdict in ("holds", "fails"):
                assert page.locator(f"#description .{verdict}").first.evaluate(CONTRAST_SCRIPT) >= 4.5

    def test_custom_words_are_scored_and_escaped(self, page):
        submit_text(page, "Words to score", f"husky, left-handed, deep {INJECTION_TEXT}")
        words = page.locator("#description .words")
        expect(words.locator(".score")).to_have_count(3)
        expect(words.locator(".score", has_text="left-handed")).to_contain_text("not heard by this model")
        expect(words.locator(".bar")).to_have_count(2)
        expect(words).to_contain_text(INJECTION_TEXT)

    def test_prompt_shows_verdicts_and_ignored_spans(self, page):
        submit_text(page, "A prompt to check", "a man with a Welsh accent")
        match = page.locator("#description .match")
        expect(match.locator(".clause", has_text="male")).to_contain_text("fails")
        expect(match.locator(".ignored")).to_contain_text("Welsh accent")
        expect(match.locator("h3")).to_contain_text("coverage 50%")

    def test_unsupported_prompt_shows_error_beside_description(self, page, description):
        submit_text(page, "A prompt to check", "Welsh")
        output = page.locator("#description")
        expect(output.get_by_role("alert")).to_contain_text(UNSUPPORTED_PROMPT_MESSAGE)
        expect(output.locator(".caption")).to_have_text(description.to_prompt())

    def test_description_fits_phone_viewport(self, page):
        assert_fits_phone_viewport(page)


class TestSearchTab:
    """These tests share one loaded page, on which `SEARCH_PROMPT` has been submitted."""

    @pytest.fixture(scope="class")
    @staticmethod
    def expected_hits(app, predictor):
        return search(app.directory / "voices.jsonl", SEARCH_PROMPT, per_speaker=True, predictor=predictor)

    @pytest.fixture(scope="class")
    @staticmethod
    def page(browser_tab, app):
        open_search_tab(load_app(browser_tab, app))
        submit_text(browser_tab, SEARCH_PROMPT_LABEL, SEARCH_PROMPT)
        expect(browser_tab.locator("#hits .hit").first).to_be_visible()
        return browser_tab

    def test_hits_match_library_search(self, page, expected_hits):
        expected_titles = [f"{rank}. {hit.speaker}" for rank, hit in enumerate(expected_hits, 1)]
        expect(page.locator("#hits .hit b")).to_have_text(expected_titles)

    def test_results_show_parsed_query(self, page):
        expect(page.locator("#hits .parsed-query")).to_contain_text("“man” → male")
        expect(page.locator("#hits .ignored")).to_contain_text("Welsh accent")

    def test_hit_with_deleted_file_shows_error(self, page):
        expect(page.locator("#hits .error")).to_contain_text("deleted.flac: no such file")

    def test_player_plays_only_segment(self, page):
        player = page.locator("#hits .hit", has_text="onerror").locator("audio")
        duration = player.evaluate("(audio) => audio.play().then(() => audio.duration)")
        assert duration == pytest.approx(5, abs=0.3)

    def test_playing_hit_pauses_previous_one(self, page):
        players = page.locator("#hits audio")
        for index in (0, 1):
            players.nth(index).evaluate("(audio) => { audio.loop = true; return audio.play() }")
        page.wait_for_function("document.querySelector('#hits audio').paused")
        assert not players.nth(1).evaluate("(audio) => audio.paused")

    def test_csv_download_lists_hits_and_escapes_formulas(self, page, expected_hits, tmp_path):
        rows = download_csv_rows(page, page.locator("#hits").get_by_role("link"), tmp_path)
        assert [row["audio"] for row in rows] == [hit.audio for hit in expected_hits]
        assert f"'{INJECTION_TEXT}" in [row["speaker"] for row in rows]

    def test_results_fit_phone_viewport(self, page):
        assert_fits_phone_viewport(page)


def test_search_by_dropped_clip_replaces_example_and_survives_unusable_words(page, corpus_directory):
    open_search_tab(page)
    submit_text(page, SEARCH_PROMPT_LABEL, "Welsh")
    expect(page.locator("#hits").get_by_role("alert")).to_contain_text(UNSUPPORTED_PROMPT_MESSAGE)
    for selector, speaker in [("#like", "f6"), ("#like audio", "m1")]:
        drop_file(page, selector, corpus_directory / speaker / "0.wav")
        expect(page.locator("#hits .hit b").first).to_have_text(f"1. {speaker}")
    expect(page.locator("#hits .example-name")).to_have_text("Like: 0.wav")
    expect(page.locator("#hits").get_by_role("alert")).to_contain_text("The words were not used")


def test_dropped_files_replace_clip_and_scroll_into_view(page, predictor, man_samples, tmp_path):
    page.set_viewport_size(PHONE_VIEWPORT)
    output = page.locator("#description")
    for path in (tmp_path / "corrupt.wav", tmp_path / "notes.txt"):
        path.write_text("not audio")
        drop_file(page, "#clip", path)
        expect(output.get_by_role("alert")).to_have_text(get_describe_error(predictor, path))
        expect(output.get_by_role("alert")).to_be_in_viewport(ratio=0.9)

    write_video(tmp_path / "talk.mkv", man_samples)
    drop_file(page, "#clip", tmp_path / "talk.mkv")
    expect(output.locator(".caption")).to_contain_text(" man")
    drop_file(page, "#clip audio", WOMAN_PATH)
    expect(output.locator(".caption")).to_contain_text("woman")
    expect(output.locator(".caption")).to_be_in_viewport(ratio=0.9)
    expect(output.locator(".clip-name")).to_contain_text("woman.flac")

    page.get_by_role("button", name="Remove").click()
    expect(output).to_contain_text("Drop an audio or video file")


def test_conversation_has_timeline_and_speaker_count_lasts_one_clip(
    page, woman_samples, man_samples, tmp_path
):
    path = tmp_path / "dialog.sph"
    soundfile.write(path, np.concatenate([woman_samples, man_samples]), 16_000, format="NIST")
    upload_audio(page, "clip", path)
    output = page.locator("#description")
    expect(output).to_contain_text("Speaker 2 of 2")
    expect(output.locator(".caption")).to_contain_text(["woman", " man"])

    output.locator(".lane").last.locator("i").first.click()
    page.wait_for_function("document.querySelector('#clip audio').played.length")
    assert (
        page.locator("#clip audio").evaluate("(audio) => audio.played.start(0)") > len(woman_samples) / 16_000
    )

    page.get_by_role("button", name="Options").click()
    for count, expected_text in [("1", "the scores blend them"), ("2", "Speaker 2 of 2")]:
        page.get_by_label("Number of speakers").click()
        page.get_by_role("option", name=count).click()
        expect(output).to_contain_text(expected_text)
    upload_audio(page, "clip", WOMAN_PATH)
    expect(output.locator(".clip-name")).to_have_text("woman.flac base model")
    expect(output.locator(".speaker")).to_have_count(1)
    expect(page.get_by_label("Number of speakers")).to_have_value("Detect")


def test_microphone_recording_is_described(page):
    speech_base64 = base64.b64encode(Path(MAN_PATH).read_bytes()).decode()
    page.evaluate("(url) => { window.speechUrl = url }", f"data:audio/flac;base64,{speech_base64}")
    page.get_by_role("button", name="Record", exact=True).click()
    page.wait_for_function("window.microphoneContext?.currentTime > 4")
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.locator("#description .caption")).to_contain_text(" man")


def test_server_listens_only_on_loopback(app):
    connections = app.process.net_connections()
    listeners = [connection for connection in connections if connection.status == psutil.CONN_LISTEN]
    assert [listener.laddr.ip for listener in listeners] == ["127.0.0.1"]


def test_server_disables_share_link_and_analytics(app):
    assert not (app.directory / "network.log").read_text()
    assert urllib3.request("GET", f"{app.url}config").json()["analytics_enabled"] is False


def test_server_sets_content_security_policy(app):
    response = urllib3.request("GET", f"{app.url}config")
    assert response.headers["Content-Security-Policy"].startswith("default-src 'self'")


def test_server_rejects_other_host_header(app):
    assert urllib3.request("GET", app.url, headers={"Host": "other.invalid"}).status == 400


def test_server_does_not_serve_local_files(app):
    other_app_upload = app.directory / "tmp" / "gradio" / "upload.txt"
    other_app_upload.write_text("private")
    for path in (app.directory / "voices.jsonl", "voices.jsonl", other_app_upload, WOMAN_PATH):
        assert urllib3.request("GET", f"{app.url}gradio_api/file={path}").status == 403


def test_server_does_not_proxy_urls(app):
    with serve_http(BaseHTTPRequestHandler) as mock_url:
        response = urllib3.request("GET", f"{app.url}gradio_api/file={mock_url}/clip.wav")
    assert response.status == 403
    assert response.data == b"voicelex does not proxy URLs."


@pytest.fixture
def isolated_environment(monkeypatch):
    """A copy of the environment, because `serve_app` sets Gradio's variables."""
    monkeypatch.setattr(os, "environ", dict(os.environ))


def assert_startup_fails(message, annotations, predictor, port=None):
    from voicelex.app.server import serve_app  # Gradio is slow to import, so collection does not load it.

    with pytest.raises(VoicelexError, match=message), serve_app(annotations, predictor, port=port):
        pass


@pytest.mark.usefixtures("isolated_environment")
def test_serve_app_port_in_use_raises(predictor):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert_startup_fails("Choose another with --port", None, predictor, port=server.getsockname()[1])


@pytest.mark.usefixtures("isolated_environment")
def test_serve_app_port_out_of_range_raises(predictor):
    assert_startup_fails("expected 1 to 65535", None, predictor, port=70_000)


@pytest.mark.usefixtures("isolated_environment")
def test_serve_app_missing_annotations_raises(predictor, tmp_path):
    assert_startup_fails("missing.jsonl", tmp_path / "missing.jsonl", predictor)


def test_app_command_without_gradio_mentions_extra():
    code = """
import sys
sys.modules["gradio"] = None
sys.stderr = sys.stdout
from voicelex.cli.main import main
main(["app"])
"""
    assert "voicelex[app]" in run_python(code)
