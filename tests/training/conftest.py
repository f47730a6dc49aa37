import pytest


@pytest.fixture(scope="session")
def word_list_table(corpus_directory, tmp_path_factory):
    """A table with a `words` column, in which one row names a file that does not exist."""
    rows = ["audio,speaker,words"]
    for clip_path in sorted(corpus_directory.glob("*/*.wav")):
        speaker = clip_path.parent.name
        words = ["very tubalike" if speaker.startswith("m") else "very flutelike"]
        if int(speaker[1]) > 3:
            words.append("slightly zippy")
        rows.append(f'{clip_path},{speaker},"{",".join(words)}"')
    rows.append("missing.wav,m0,very tubalike")
    table_path = tmp_path_factory.mktemp("labels") / "table.csv"
    table_path.write_text("\n".join(rows))
    return table_path
