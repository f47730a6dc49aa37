import pytest

from voicelex import VoicelexError
from voicelex.pages import render_template, write_page

GENERATOR_TAG = '<meta name="generator" content="voicelex">'
# The start of a report as version 0.2.0 wrote it, without a generator tag.
LEGACY_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Voices of voices.jsonl</title>
<style>
  :root { color-scheme: light dark; --accent: #3474c4; --line: #8884; }
  * { box-sizing: border-box; }
"""
REPLACEABLE_CONTENTS = {
    "empty": "",
    "legacy_report": LEGACY_PAGE,
    "legacy_report_from_windows": LEGACY_PAGE.replace("\n", "\r\n"),
    "legacy_explorer": LEGACY_PAGE.replace("Voices of voices.jsonl", "LISE components"),
    "legacy_listening_test": LEGACY_PAGE.replace("Voices of voices.jsonl", "Listening test"),
    "reformatted_tag": "<html><head><META content='voicelex' name='generator'/>",
}
USER_CONTENTS = {
    "no_tag": "<p>user content</p>",
    "other_generator": '<html><head><meta name="generator" content="Hugo">',
    "tag_in_comment": f"<!-- {GENERATOR_TAG} -->",
    "tag_in_body": f"<html><head><title>Notes</title></head><body>{GENERATOR_TAG}",
    "tag_after_text": f"Pages of voicelex have the tag {GENERATOR_TAG}",
    "copied_colors": "<style>:root { --accent: #3474c4; --line: #8884; }</style>",
    "retitled_legacy_page": LEGACY_PAGE.replace("Voices of voices.jsonl", "My project"),
}


def write_base_page(path):
    return write_page(path, "base.html", clips=[])


def test_write_page_includes_generator_tag(tmp_path):
    assert GENERATOR_TAG in write_base_page(tmp_path / "page.html").read_text("utf-8")


def test_write_page_replaces_generated_page(tmp_path):
    path = write_base_page(tmp_path / "page.html")
    assert "new clip" in write_page(path, "base.html", clips=["new clip"]).read_text("utf-8")


@pytest.mark.parametrize("content", REPLACEABLE_CONTENTS.values(), ids=REPLACEABLE_CONTENTS)
def test_write_page_replaces_recognized_file(tmp_path, content):
    path = tmp_path / "page.html"
    path.write_bytes(content.encode())
    assert GENERATOR_TAG in write_base_page(path).read_text("utf-8")


@pytest.mark.parametrize("content", USER_CONTENTS.values(), ids=USER_CONTENTS)
def test_write_page_does_not_overwrite_user_file(tmp_path, content):
    path = tmp_path / "page.html"
    path.write_text(content)
    with pytest.raises(VoicelexError, match="exists"):
        write_base_page(path)
    assert path.read_text() == content


@pytest.mark.parametrize("marker", ["</head>", " -->\n"], ids=["inside", "after_checksum"])
def test_write_page_does_not_overwrite_edited_page(tmp_path, marker):
    path = write_base_page(tmp_path / "page.html")
    edited_html = path.read_text("utf-8").replace(marker, f"{marker}Our notes")
    path.write_text(edited_html, "utf-8")
    with pytest.raises(VoicelexError, match="was edited"):
        write_base_page(path)
    assert path.read_text("utf-8") == edited_html


def test_write_page_without_html_suffix_raises(tmp_path):
    with pytest.raises(VoicelexError, match=r"must end in \.html"):
        write_base_page(tmp_path / "page.txt")


def test_render_template_escapes_lone_surrogates():
    """A speaker name from a JSON manifest, or a prompt from the command line, can contain one."""
    assert r"a\ud83d" in render_template("app/notices.html", status="a\ud83d", errors=[])
