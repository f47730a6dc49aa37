"""The documentation agrees with the code, and its Python blocks and the examples run.

A block that follows `<!-- not run -->` needs the reader's own data or services, so it is only compiled.
"""

import inspect
import io
import pkgutil
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support import REPOSITORY_ROOT, WOMAN_PATH, require_backend
from voicelex.scoring.term_resolver import AxesTermResolver
from voicelex.text.backends import SentenceTransformerBackend

PAGES_WITH_CODE = [
    path
    for path in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
    if "```python" in path.read_text("utf-8")
]
CODE_BLOCK_PATTERN = re.compile(r"(<!-- not run -->\n)?```python\n(.*?)```", re.DOTALL)
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)")
# A table row of the API reference: the callable's name, its parameters, and optionally its module.
SIGNATURE_PATTERN = re.compile(r"^\| `([\w.]+)\((.*?)\)` \| (?:`(voicelex\S*)`)?", re.MULTILINE)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, corpus_directory):
    """A current directory with the relative paths that the documentation uses."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(REPOSITORY_ROOT / "examples")
    (tmp_path / "corpus").symlink_to(corpus_directory)


@pytest.fixture(scope="module")
def api_sections():
    """The text of each second-level section of docs/api.md, by title."""
    sections = (REPOSITORY_ROOT / "docs" / "api.md").read_text("utf-8").split("\n## ")[1:]
    return {section.partition("\n")[0]: section for section in sections}


def run_code_blocks(page, namespace):
    blocks = CODE_BLOCK_PATTERN.findall(page.read_text("utf-8"))
    assert blocks
    for skip_marker, code in blocks:
        program = compile(code, page.name, "exec")
        if not skip_marker:
            exec(program, namespace)


def create_audio_dataset():
    """Return a `datasets.Dataset` with a clean clip, a noisy clip and an undecodable one."""
    import datasets

    samples, _ = soundfile.read(WOMAN_PATH)
    noise = np.random.default_rng(0).normal(0, 0.02, len(samples))
    noisy_file = io.BytesIO()
    soundfile.write(noisy_file, samples + noise, 16_000, format="WAV")
    contents = [Path(WOMAN_PATH).read_bytes(), noisy_file.getvalue(), b"no"]
    rows = [{"bytes": content, "path": None} for content in contents]
    return datasets.Dataset.from_dict({"audio": rows}).cast_column("audio", datasets.Audio())


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8").lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def format_signature(import_path):
    """Return a callable's parameter list without `self` and without annotations."""
    parameters = inspect.signature(pkgutil.resolve_name(import_path)).parameters.values()
    unannotated = [
        parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"
    ]
    return str(inspect.Signature(unannotated))


@pytest.mark.parametrize(
    "page", [page for page in PAGES_WITH_CODE if page.name != "parler-tts.md"], ids=lambda page: page.name
)
def test_page_code_runs(page):
    if page.name == "backends.md":
        require_backend(SentenceTransformerBackend())
    run_code_blocks(page, {})


def test_parler_page_keeps_and_captions_only_clean_clip():
    namespace = {"dataset": create_audio_dataset()}
    run_code_blocks(REPOSITORY_ROOT / "docs" / "parler-tts.md", namespace)
    filtered = namespace["ready"]
    assert len(filtered) == 1
    assert "female speaker" in filtered.remove_columns("audio")[0]["text_description"]


def test_relative_links_resolve():
    for page in [*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")]:
        for relative_path, anchor in RELATIVE_LINK_PATTERN.findall(page.read_text("utf-8")):
            target = page.parent / (relative_path or page.name)
            assert target.exists(), f"{page.name}: {relative_path}"
            if anchor:
                assert anchor in read_anchors(target), page.name


def test_api_reference_signatures_match_code(api_sections):
    signature_count = 0
    for title, section in api_sections.items():
        for name, parameters, module in SIGNATURE_PATTERN.findall(section):
            if module:
                import_path = f"{module}:{name}"
            elif name == title:
                import_path = f"voicelex:{name}"
            else:
                import_path = f"voicelex:{title}.{name}"
            documented = f"({parameters.partition(')`')[0]})"
            assert format_signature(import_path).startswith(documented.removesuffix("...)")), import_path
            signature_count += 1
    assert signature_count > 50


def test_api_reference_lists_every_public_predictor_attribute(predictor, api_sections):
    section = api_sections["AttributePredictor"]
    methods = {name for name, _, _ in SIGNATURE_PATTERN.findall(section)}
    attribute_sentence = re.search(r"^Its attributes are .*", section, re.MULTILINE).group()
    attributes = set(re.findall(r"`(\w+)`", attribute_sentence))
    assert {name for name in dir(predictor) if not name.startswith("_")} == methods | attributes


@pytest.mark.parametrize(
    ("example", "expected_text"),
    [("custom_backend", "inferred"), ("lise_components", "differ most"), ("two_voices", "differ most")],
)
def test_example_runs(example, expected_text, capsys):
    runpy.run_path(f"examples/{example}.py")
    assert expected_text in capsys.readouterr().out


def test_japanese_example_runs(capsys, monkeypatch):
    require_backend(SentenceTransformerBackend("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"))
    # Embedding all the adapter's training words takes minutes on a slow machine.
    get_all_words = AxesTermResolver.get_adapter_training_words
    monkeypatch.setattr(
        AxesTermResolver, "get_adapter_training_words", lambda resolver: get_all_words(resolver)[::6]
    )
    runpy.run_path("examples/japanese.py")
    assert "masculine" in capsys.readouterr().out
