"""Designing, taking and scoring the listening test."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser import (
    PHONE_VIEWPORT,
    assert_audio_plays,
    download_file,
    fits_viewport,
    launch_browser,
    open_page,
)
from voicelex import VoicelexError
from voicelex.lise.listening import (
    design_rounds,
    score_answers,
    split_into_sessions,
    write_listening_test,
)

GET_CLIP_INDICES = "[...document.querySelectorAll('[data-clip]')].map(button => button.dataset.clip)"
DISABLE_STORAGE = "Object.defineProperty(window, 'localStorage', { get() { throw Error() } })"


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def page(browser, listening_files):
    with open_page(browser, listening_files.page_path.as_uri()) as page:
        yield page


@pytest.fixture(scope="module")
def random_weights():
    return np.random.default_rng(0).normal(size=(200, 30))


@pytest.fixture(scope="module")
def random_rounds(random_weights):
    return design_rounds({"LISE": random_weights})


def start_session(page, listener):
    page.fill("#listener", listener)
    page.click("#begin button")


def answer_trials(page, rounds, trial_indices=range(6)):
    """Answer correctly in a LISE round and always "A" in a PCA round. Return the round's index."""
    round_index = page.evaluate("getCurrentRound().id")
    test_round = rounds[round_index]
    for trial_index in trial_indices:
        choice = test_round.ground_truth[trial_index] if test_round.method == "LISE" else "A"
        page.locator(f"[name=trial{trial_index}][value={choice}]").evaluate("radio => radio.click()")
    return round_index


def finish_round(page, rounds):
    round_index = answer_trials(page, rounds)
    page.click("#next")
    return round_index


def write_answers(path, key_path, **fields):
    header = json.loads(key_path.read_text()) | {"format": "voicelex-listening-answers", "listener": "x"}
    path.write_text(json.dumps(header | fields))
    return path


def test_design_rounds_labels_trials_by_weight(random_weights, random_rounds):
    for test_round in random_rounds:
        for speaker, label in zip(test_round.trials, test_round.ground_truth, strict=True):
            assert (random_weights[speaker, test_round.component] > 0) == (label == test_round.high)


def test_design_rounds_excludes_examples_from_trials(random_rounds):
    for test_round in random_rounds:
        assert set(test_round.trials).isdisjoint(test_round.groups["A"] + test_round.groups["B"])


def test_design_rounds_randomizes_high_label(random_rounds):
    assert {test_round.high for test_round in random_rounds} == {"A", "B"}


@pytest.mark.parametrize(
    ("minutes", "expected_sizes"), [(30, [14] * 5), (50, [24, 24, 22]), (1, [2] * 35), (140, [70])]
)
def test_split_into_sessions_gives_balanced_partition(minutes, expected_sizes):
    weights = np.random.default_rng(0).random((20, 35))
    rounds = design_rounds({"LISE": weights, "PCA": weights})
    sessions = split_into_sessions(rounds, minutes)
    assert [len(session) for session in sessions] == expected_sizes
    assert sorted(index for session in sessions for index in session) == list(range(70))
    for session in sessions:
        methods = [rounds[index].method for index in session]
        assert methods.count("PCA") == methods.count("LISE")


@pytest.mark.parametrize("text", ['"LISE"', '"PCA"', '"truth"', '"ground_truth"', "0.wav"])
def test_listening_page_omits_answers_and_file_names(listening_files, text):
    assert text not in listening_files.page_path.read_text("utf-8")


def test_write_listening_test_existing_key_raises(listening_files):
    with pytest.raises(VoicelexError, match="exists"):
        write_listening_test(listening_files.page_path, listening_files.rounds, [])


def test_listening_page_is_usable_on_phone(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    assert re.search("about 4 minutes.*may stop", page.inner_text("#start"))
    start_session(page, "<b>/1")
    assert_audio_plays(page)
    assert fits_viewport(page)
    touch_target = page.locator(".trial label").first.bounding_box()
    assert min(touch_target["width"], touch_target["height"]) >= 44


def test_listening_page_reload_restores_progress(page, listening_files):
    page.set_viewport_size(PHONE_VIEWPORT)
    start_session(page, "1")
    answer_trials(page, listening_files.rounds, range(4))
    page.fill("#description", "pitch")
    clip_indices = page.evaluate(GET_CLIP_INDICES)
    page.reload()
    assert page.evaluate(GET_CLIP_INDICES) == clip_indices
    assert page.locator(":checked").count() == 4
    assert page.input_value("#description") == "pitch"

    answer_trials(page, listening_files.rounds, (4, 5))
    page.click("#next")
    page.keyboard.press("Tab")
    assert page.evaluate("[scrollY, document.activeElement.textContent]") == [0, "▶ A1"]
    page.reload()
    assert page.inner_text("#progress").startswith("Round 2 of 2")


def test_listening_page_saves_scorable_answers_across_sessions(page, listening_files, tmp_path):
    _, key_path, rounds = listening_files
    start_session(page, "<b>/1")
    page.click("#save")
    expect(page.locator("#message")).to_contain_text("nothing to save")

    page.fill("#description", "pitch")
    finish_round(page, rounds)
    page.reload()
    answer_trials(page, rounds)  # a complete round is saved even before Next is clicked
    first_file = download_file(page, page.locator("#save"), tmp_path)
    assert re.fullmatch(r"answers-_b_1-\d{8}T\d{6}.json", first_file.name)
    assert page.inner_text("#message") == f"Saved 2 rounds to your downloads as {first_file.name}."
    assert score_answers(key_path, [first_file]).overall == {"LISE": (6, 6), "PCA": (3, 6)}

    page.click("#next")
    page.click("#more")
    finish_round(page, rounds)
    finish_round(page, rounds)
    expect(page.locator("#more")).to_be_hidden()
    second_file = download_file(page, page.locator("#save"), tmp_path / "second")
    assert sorted(record["id"] for record in json.loads(second_file.read_text())["rounds"]) == [0, 1, 2, 3]

    accuracy = score_answers(key_path, [first_file, second_file])
    assert accuracy.overall == {"LISE": (12, 12), "PCA": (6, 12)}
    assert accuracy.by_listener["PCA", "<b>/1"] == (6, 12)
    assert accuracy.by_component["PCA", 0] == (3, 6)
    assert [text[:5] for texts in accuracy.descriptions.values() for text in texts] == ["pitch"]


def test_listening_page_separates_listeners_in_one_browser(page, listening_files):
    rounds = listening_files.rounds
    first_components = {}
    for listener in ("P2", "P1"):
        start_session(page, listener)
        first_components[listener] = rounds[finish_round(page, rounds)].component
        page.click("#leave")
    assert first_components["P1"] != first_components["P2"]
    start_session(page, " p 02 ")
    assert page.inner_text("#who") == "Listener P2, 1 round finished."


def test_listening_page_resumes_from_file_without_local_storage(page, listening_files, tmp_path):
    _, key_path, rounds = listening_files
    start_session(page, "P2")
    finished_index = finish_round(page, rounds)
    answer_trials(page, rounds, [0])
    partial_file = download_file(page, page.locator("#save"), tmp_path)
    expect(page.locator("#message")).to_contain_text("The current round is not in it")

    page.add_init_script(DISABLE_STORAGE)
    page.reload()
    page.set_input_files("#earlier", key_path)
    expect(page.locator("#message")).to_contain_text("not an answers file")
    page.set_input_files("#earlier", partial_file)
    expect(page.locator("#progress")).to_contain_text("Round 2 of 2")
    expect(page.locator("#unkept")).to_be_visible()
    assert answer_trials(page, rounds) != finished_index
    complete_file = download_file(page, page.locator("#save"), tmp_path / "second")
    assert score_answers(key_path, [complete_file]).overall == {"LISE": (6, 6), "PCA": (3, 6)}


def test_listening_page_synchronizes_tabs(page, listening_files):
    second_tab = page.context.new_page()
    second_tab.goto(page.url)
    for tab in (page, second_tab):
        start_session(tab, "1")
    finish_round(second_tab, listening_files.rounds)
    expect(page.locator("#progress")).to_contain_text("Round 2 of 2")


def test_listening_page_enter_and_save_stay_in_round(page, listening_files, tmp_path):
    start_session(page, "1")
    answer_trials(page, listening_files.rounds)
    page.locator(":checked").first.press("Enter")
    download_file(page, page.locator("#save"), tmp_path)
    assert page.inner_text("#progress").startswith("Round 1 of 2")


def test_listening_page_next_requires_all_answers(page, listening_files):
    start_session(page, "1")
    answer_trials(page, listening_files.rounds, range(5))
    page.click("#next")
    assert page.inner_text("#progress").startswith("Round 1 of 2")


def test_listening_page_revised_answer_replaces_saved_one(page, listening_files, tmp_path):
    _, key_path, rounds = listening_files
    start_session(page, "1")
    method = rounds[finish_round(page, rounds)].method
    first_file = download_file(page, page.locator("#save"), tmp_path)
    answer_trials(page, rounds, [0])
    page.click("#previous")
    assert page.locator(":checked").count() == 6
    page.locator("[name=trial0]:not(:checked)").click()
    second_file = download_file(page, page.locator("#save"), tmp_path / "second")
    page.click("#next")
    assert page.locator(":checked").count() == 1

    revised_counts = score_answers(key_path, [second_file]).overall[method]
    assert revised_counts != score_answers(key_path, [first_file]).overall[method]
    for files in ([first_file, second_file], [second_file, first_file]):
        assert score_answers(key_path, files).overall == {method: revised_counts}


def test_score_answers_merges_spellings_of_listener(listening_files, tmp_path):
    _, key_path, rounds = listening_files
    answers = [{"id": 0, "choices": rounds[0].ground_truth}]
    files = [
        write_answers(tmp_path / f"{index}.json", key_path, listener=name, rounds=answers)
        for index, name in enumerate(["P1", "p1", " p 01", "P10"])
    ]
    method = rounds[0].method
    assert score_answers(key_path, files).by_listener == {(method, "P1"): (6, 6), (method, "P10"): (6, 6)}


def test_score_answers_counts_first_answer_to_repeated_round(listening_files, tmp_path, caplog):
    _, key_path, rounds = listening_files
    correct_answers = [{"id": 0, "choices": rounds[0].ground_truth}]
    constant_answers = [{"id": 0, "choices": ["A"] * 6}, {"id": 1, "choices": ["A"] * 6}]
    first_file = write_answers(tmp_path / "a.json", key_path, rounds=correct_answers)
    second_file = write_answers(tmp_path / "b.json", key_path, rounds=constant_answers)

    counts = score_answers(key_path, [first_file, second_file]).by_component
    assert counts[rounds[0].method, rounds[0].component] == (6, 6)
    assert counts[rounds[1].method, rounds[1].component] == (3, 6)
    assert "b.json: listener 'x' answered 1 of these rounds differently" in caplog.text


def test_score_answers_file_from_other_test_raises(listening_files, tmp_path):
    answer_file = write_answers(tmp_path / "answers.json", listening_files.key_path, test="other")
    with pytest.raises(VoicelexError, match="another listening test"):
        score_answers(listening_files.key_path, [answer_file])
