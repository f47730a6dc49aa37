"""Render self-contained HTML pages and the app's fragments. All template variables are HTML-escaped."""

import re
import zlib
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

import jinja2

from voicelex.atomic_io import OutputType

_GENERATOR_NAME = "voicelex"  # The content of the generator tag in base.html.
_HEADER_CHARACTER_COUNT = 4_096
_CHECKSUM_COMMENT = re.compile(r"\n<!-- voicelex [0-9a-f]{8} -->\n")
# Versions up to 0.2.0 wrote no generator tag. All of their pages start with exactly these lines.
_LEGACY_HEADER = re.compile(
    r"<!doctype html>\n"
    r'<html lang="en">\n'
    r"<head>\n"
    r'<meta charset="utf-8">\n'
    r'<meta name="viewport" content="width=device-width, initial-scale=1">\n'
    r"<title>(Voices of [^<]*|LISE components|Listening test)</title>\n"
    r"<style>\n"
    r"  :root \{ color-scheme: light dark; --accent: #3474c4; --line: #8884; \}\n"
)
_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("voicelex", "pages"), autoescape=True, undefined=jinja2.StrictUndefined
)


def render_template(template_name: str, **variables: Any) -> str:
    """Render a template of this package. An undefined variable raises an error."""
    html = _ENVIRONMENT.get_template(template_name).render(**variables)
    # Strings from a JSON manifest or the command line can contain lone surrogates, which UTF-8 cannot encode.
    return html.encode(errors="backslashreplace").decode()


def write_page(path: Path, template_name: str, **variables: Any) -> Path:
    """Render a template to `path` atomically, and return `path`.

    Raises:
        DataError: If `path` has no HTML suffix, or is a non-empty file that voicelex did not generate or
            that was edited since.
    """
    with PAGE_OUTPUT.write_file(path) as temporary_path:
        html = render_template(template_name, **variables)
        temporary_path.write_text(_append_checksum(html), "utf-8")
    return path


def _append_checksum(html: str) -> str:
    """Append a comment that reveals later edits. A conversion of line endings does not count as one."""
    checksum = zlib.crc32(html.replace("\r", "").replace("\n", "").encode())
    return f"{html}\n<!-- voicelex {checksum:08x} -->\n"


def _is_generated_page(path: Path) -> bool:
    """Return whether `path` is a page that any version of voicelex generated, with no detected edit."""
    html = path.read_text(encoding="utf-8", errors="replace")
    if _CHECKSUM_COMMENT.search(html):
        return html == _append_checksum(_CHECKSUM_COMMENT.sub("", html))
    header = html[:_HEADER_CHARACTER_COUNT]
    if _LEGACY_HEADER.match(header):
        return True
    parser = _GeneratorTagParser()
    parser.feed(header)
    return parser.generator == _GENERATOR_NAME


PAGE_OUTPUT = OutputType("a page", (".html", ".htm"), _is_generated_page)


class _GeneratorTagParser(HTMLParser):
    """Finds `<meta name="generator">` among a document's leading meta tags.

    A later tag is ignored, because a user's page can quote or embed one of voicelex's pages.
    """

    def __init__(self) -> None:
        super().__init__()
        self.generator: str | None = None
        self._is_in_leading_tags = True

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag not in ("html", "head", "meta"):
            self._is_in_leading_tags = False
        attributes = dict(attrs)
        if self._is_in_leading_tags and tag == "meta" and attributes.get("name") == "generator":
            self.generator = attributes.get("content")

    def handle_data(self, data: str) -> None:
        if data.strip():
            self._is_in_leading_tags = False
