"""Tests of reading a user's table of ratings."""

import math

import pytest

from voicelex import VoicelexError
from voicelex.datasets.labels import get_word_label
from voicelex.datasets.loading import read_labeled_dataset
from voicelex.datasets.rating_table import read_rating_table

MIXED_COLUMNS_TABLE = "audio,speaker,age,loudness,tags\na,x,20,300,calm\nb,y,60,900,kind"


def read_table_text(directory, text, file_name="t.csv", **options):
    path = directory / file_name
    path.write_text(text, "utf-8")
    return read_labeled_dataset(path, **options)


def get_mean_ratings(dataset):
    """Return {word: {(speaker, clip index): mean rating}}, without missing ratings."""
    matrix = dataset.pivot_labels([get_word_label(word) for word in dataset.words], with_audio=False)
    ratings = {word: {} for word in dataset.words}
    for (_, speaker, clip_index), means in zip(matrix.label_keys, matrix.means.tolist(), strict=True):
        for word, mean in zip(dataset.words, means, strict=True):
            if not math.isnan(mean):
                ratings[word][speaker, clip_index] = round(mean, 3)
    return ratings


@pytest.mark.parametrize(
    "text",
    [
        "audio,speaker,warm,text\na.wav,x,1,hi\nb.wav,y,5,ho\nc.wav,z,3,\nd.wav,z,3,\n",
        (
            "\ufeffMy ratings;;\r\n\r\nAudio; Speaker ID ;Warm;\r\n"
            "a.wav;x;1;\r\n;;;\r\nb.wav;y;5;\r\nc.wav;z;3,0;\r\nd.wav;z;;\r\n"
        ),
    ],
    ids=["csv", "spreadsheet export"],
)
def test_rating_table_reads_ratings_and_clips(tmp_path, text):
    dataset = read_table_text(tmp_path, text)
    assert get_mean_ratings(dataset) == {"warm": {("x", None): 0, ("y", None): 1.5, ("z", None): 0.75}}
    assert [len(speaker.clips) for speaker in dataset.speakers] == [1, 1, 2]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("age", (23, 61, 40)),
        ("Speaker Age", (23, 61, 40)),
        ("words", (23, 61, 40)),
        ("n_words", (23, 61, 40)),
        ("Unnamed: 0", (23, 61, 40)),
        ("duration_s", (23, 61, 40)),
        ("rater_id", (1, 2, 3)),
        ("Annotator", (1, 2, 3)),
        ("workerId", (1, 2, 3)),
        ("session", (1, 2, 3)),
        ("chapter_id", (1, 2, 3)),
        ("sample_rate", (16_000, 22_050, 44_100)),
        ("sampling rate", (16_000, 22_050, 44_100)),
        ("sampleRate", (16_000, 22_050, 44_100)),
        ("f0_hz", (16_000, 22_050, 44_100)),
        ("anything", (7, 7, 7)),
    ],
)
def test_rating_table_ignores_non_rating_column(tmp_path, name, cells):
    lines = [f"audio,speaker,warm,{name}"]
    for speaker, rating, cell in zip("xyz", (0.2, 0.4, 0.6), cells, strict=True):
        lines.append(f"{speaker}.wav,{speaker},{rating},{cell}")
    dataset = read_table_text(tmp_path, "\n".join(lines))
    assert get_mean_ratings(dataset) == {"warm": {("x", None): 0.2, ("y", None): 0.4, ("z", None): 0.6}}
    assert dataset.columns["warm"] == "ratings from 0.2 to 0.6"
    assert dataset.columns[name].startswith(("left out", "the rater", "about the audio"))


def test_rating_table_parses_columns_independently(tmp_path):
    text = "audio,speaker,warm,cold\na,w,0.2,n/a\nb,x,0.6,NA\nc,y,,10\nd,z,-,90\ne,v,0.4,#N/A"
    ratings = get_mean_ratings(read_table_text(tmp_path, text))
    assert ratings["warm"] == {("w", None): 0.2, ("x", None): 0.6, ("v", None): 0.4}
    assert ratings["cold"] == {("y", None): 0, ("z", None): 1.5}


@pytest.mark.parametrize(
    "cell", ["very calm,kind", "['very calm', 'kind']", "['very calm' 'kind']", '[""Very calm"", ""kind""]']
)
def test_rating_table_parses_word_list_formats(tmp_path, cell):
    dataset = read_table_text(tmp_path, f'audio,speaker,words\na,x,"{cell}"\nb,y,[]\nc,z,\nd,v,None')
    assert get_mean_ratings(dataset) == {
        "calm": {("x", None): 1.5, ("y", None): 0, ("v", None): 0},
        "kind": {("x", None): 1, ("y", None): 0, ("v", None): 0},
    }


def test_rating_table_parses_json_lists_nulls_and_booleans(tmp_path):
    text = """{"audio": "a", "speaker": 1, "words": ["very calm"], "warm": null, "loud": true}
{"audio": "b", "speaker": 2, "words": [], "warm": 0.5, "loud": false}
{"audio": "c", "speaker": 3, "warm": 1}"""
    dataset = read_table_text(tmp_path, text, "t.jsonl", columns=["words", "warm", "loud"])
    assert get_mean_ratings(dataset) == {
        "calm": {("1", None): 1.5, ("2", None): 0},
        "warm": {("2", None): 0.5, ("3", None): 1},
        "loud": {("1", None): 1, ("2", None): 0},
    }


def test_rating_table_labels_clips_only_where_ratings_differ(tmp_path):
    rows = "a,x,1,0,1\na,x,2,0.2,0.8\nb,x,1,1,1\nb,x,2,1.2,0.8\nc,y,1,0.5,0\nd,y,1,,"
    dataset = read_table_text(tmp_path, f"audio,speaker,rater,tense,deep\n{rows}")
    assert get_mean_ratings(dataset) == {
        "tense": {("x", 0): 0.1, ("x", 1): 1.1, ("y", 0): 0.5},
        "deep": {("x", None): 0.9, ("y", None): 0},
    }


def test_columns_option_selects_rating_columns(tmp_path):
    dataset = read_table_text(tmp_path, MIXED_COLUMNS_TABLE, columns=["Age", "tags"])
    assert dataset.words == ("age", "calm", "kind")


def test_columns_option_accepts_outlier_as_rating(tmp_path):
    dataset = read_table_text(tmp_path, "audio,speaker,warm\na,x,1\nb,y,2\nc,z,9", columns=["warm"])
    assert get_mean_ratings(dataset)["warm"]["z", None] == 1.5


def test_columns_option_unknown_column_raises(tmp_path):
    with pytest.raises(VoicelexError, match="no column 'warm'"):
        read_table_text(tmp_path, MIXED_COLUMNS_TABLE, columns=["warm"])


@pytest.mark.parametrize(
    "scale", ["0,50,100", "1,5,9,3,7", "-3,0,3", "-1,0,1", "-1,0,1,2", "0,1,2,80,85,99", "1,10"]
)
def test_rating_table_accepts_common_scales(tmp_path, scale):
    rows = [f"a{index},s{index},{value}" for index, value in enumerate(scale.split(","))]
    dataset = read_table_text(tmp_path, "\n".join(["audio,speaker,warm", *rows]))
    values = get_mean_ratings(dataset)["warm"].values()
    assert (min(values), max(values)) == (0, 1.5)


@pytest.mark.parametrize("code", [999, 99, -99, -1, 55])
def test_rating_table_missing_value_code_raises(tmp_path, code):
    with pytest.raises(VoicelexError, match=f"t.csv:4: warm is {code}, .* from 1 to 5"):
        read_table_text(tmp_path, f"audio,speaker,warm\na,x,1\nb,y,5\nc,z,{code}\nd,v,3")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("audio,speaker,warm\na,x,1\nb,y,2\nc,z,high", "t.csv:4: warm is 'high'"),
        ("audio,speaker,warm\na,x,1\nb,y,90\nc,z,999", "warm is 999"),
        ("audio,speaker,loudness\na,x,300\nb,y,900", "loudness runs from 300 to 900.*columns="),
        ("audio,speaker,words\na,x,it was late when we left the house", "t.csv:2: .*sentence"),
        ("audio,speaker,words,calm\na,x,calm,1\nb,y,kind,0", "the same word"),
        ("audio,speaker,words,mos\na,x,calm,1\nb,y,kind,4", "numbers in 'mos'.*columns="),
        ("audio,speaker,age\na,x,20\nb,y,30", "'age': left out"),
        ("audio,speaker,words\na,x,calm\nb,,calm", "t.csv:3: no speaker"),
        ("audio,speaker,words\na,x,calm,raspy", "t.csv:2: 4 cells"),
        ("audio,speaker,words,split\na,x,calm,train\nb,x,calm,test", "t.csv:3: speaker x has another split"),
        ("name,words\nx,calm", "no header"),
    ],
)
def test_rating_table_invalid_input_raises(tmp_path, text, message):
    with pytest.raises(VoicelexError, match=message):
        read_table_text(tmp_path, text)


def format_ratings(values):
    rows = [f"a{index}.wav,s{index},{value}" for index, value in enumerate(values)]
    return "\n".join(["audio,speaker,warm", *rows])


@pytest.mark.parametrize(
    ("scale", "outliers", "columns"),
    [
        ([1, 2, 3, 4, 5], [33], None),
        ([1, 2, 3, 4, 5], [33], ["warm"]),
        ([1, 2, 3, 4, 5], [11], None),
        ([1, 2, 3, 4, 5], [23, 45, 34], None),
        ([1, 2, 3, 4, 5, 6, 7], [11], None),
        ([0.1, 0.3, 0.5, 0.7, 0.9], [5], None),
    ],
)
def test_rating_table_outlier_error_mentions_cell(tmp_path, scale, outliers, columns):
    text = format_ratings([*scale, *outliers, *scale * 9])
    with pytest.raises(VoicelexError, match=f"t.csv:{len(scale) + 2}: warm is {outliers[0]},"):
        read_table_text(tmp_path, text, columns=columns)


@pytest.mark.parametrize(
    "values", [[1, 2] * 20 + [5], [0, 1] * 20 + [4], [*range(11)] * 4 + [12], [*range(0, 40, 2), 90]]
)
def test_rating_table_accepts_skewed_ratings(tmp_path, values):
    assert len(read_table_text(tmp_path, format_ratings(values)).labels) == len(values)


def test_rating_table_applies_manifest_options(tmp_path):
    (tmp_path / "t.csv").write_text("take,actor,turn_start,turn_end,warm\na,1,0,500,1\nb,2,500,1500,5")
    options = {"audio_column": "take", "speaker": "actor", "time_unit": "milliseconds"}
    dataset = read_rating_table(tmp_path / "t.csv", **options)
    assert dataset.words == ("warm",)
    assert [(speaker.name, speaker.clips[0].duration) for speaker in dataset.speakers] == [
        ("1", 0.5),
        ("2", 1),
    ]


CLASS_TABLE = """audio,speaker,Region,style,text
a,x,North-East,news,hello
b,x,north east,story,hello
c,y,South,news,goodbye
d,y,,none,goodbye
e,z,South,news,hello
f,z,South,news,hello"""


def get_positive_class_labels(dataset, output):
    labels = [label for label in dataset.labels if label.axis.startswith(f"class.{output}.") and label.value]
    return {(label.speaker, label.clip_index, label.axis.rpartition(".")[2]) for label in labels}


def test_requested_text_column_is_read_as_classes(tmp_path):
    dataset = read_table_text(tmp_path, CLASS_TABLE, columns=["region"])
    assert dataset.words == ()
    assert dataset.classes == {"region": ("North-East", "South")}
    expected = {("x", None, "North-East"), ("y", None, "South"), ("z", None, "South")}
    assert get_positive_class_labels(dataset, "region") == expected


def test_classes_that_vary_within_speaker_apply_to_clips(tmp_path):
    dataset = read_table_text(tmp_path, CLASS_TABLE, columns=["style"])
    assert {("x", 0, "news"), ("x", 1, "story"), ("y", 1, "none")} < get_positive_class_labels(
        dataset, "style"
    )


def test_text_columns_are_classes_by_default_only_without_ratings(tmp_path):
    table = CLASS_TABLE.replace("north east", "North-East")
    assert read_table_text(tmp_path, table).classes.keys() == {"region", "style"}
    rated_table = "\n".join(f"{line},{row or 'warm'}" for row, line in enumerate(table.splitlines()))
    assert read_table_text(tmp_path, rated_table).classes == {}


def test_requested_column_with_degrees_remains_word_lists(tmp_path):
    dataset = read_table_text(tmp_path, "audio,speaker,mood\na,x,very calm\nb,y,kind", columns=["mood"])
    assert (dataset.words, dataset.classes) == (("calm", "kind"), {})
