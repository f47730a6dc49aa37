"""The listening test's saved progress in Firefox, whose storage and form restoration differ from Chromium's.

These tests use Selenium, because Playwright drives only its own patched build of Firefox.
"""

import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from voicelex.lise.listening import score_answers


@pytest.fixture(scope="module")
def download_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def driver(download_directory):
    driver_path = shutil.which("geckodriver")
    if not driver_path or not shutil.which("firefox"):
        pytest.skip("needs firefox and geckodriver on PATH")
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)  # 2 selects browser.download.dir
    options.set_preference("browser.download.dir", str(download_directory))
    with webdriver.Firefox(options, webdriver.FirefoxService(driver_path)) as driver:
        yield driver


@pytest.fixture
def page(driver, listening_files):
    """The first round of listener P1."""
    driver.get(listening_files.page_path.as_uri())
    clear_progress(driver)
    start_session(driver, "P1")
    return driver


def find_element(page, selector):
    return page.find_element(By.CSS_SELECTOR, selector)


def wait_until(page, condition):
    return WebDriverWait(page, timeout=60, poll_frequency=0.05).until(lambda _: condition())


def wait_for_round(page, number):
    wait_until(page, lambda: find_element(page, "#progress").text.startswith(f"Round {number} of 2"))


def clear_progress(page):
    page.execute_script("localStorage.clear()")
    page.refresh()


def start_session(page, listener):
    find_element(page, "#listener").send_keys(listener, Keys.ENTER)
    wait_until(page, find_element(page, "#round").is_displayed)


def answer_trials(page, trial_count=6):
    for index in range(trial_count):
        find_element(page, f"[name=trial{index}][value=A]").click()


def count_answers(page):
    return len(page.find_elements(By.CSS_SELECTOR, ":checked"))


def test_reload_restores_partial_round(page):
    answer_trials(page, 4)
    find_element(page, "#description").send_keys("pitch")
    page.refresh()
    assert count_answers(page) == 4
    assert find_element(page, "#description").get_property("value") == "pitch"


def test_reload_keeps_answers_in_their_round(page):
    answer_trials(page)
    find_element(page, "#next").click()
    page.refresh()
    wait_for_round(page, 2)
    assert count_answers(page) == 0
    find_element(page, "#previous").click()
    assert count_answers(page) == 6


def test_enter_stays_in_round(page):
    answer_trials(page)
    find_element(page, ":checked").send_keys(Keys.ENTER)
    assert find_element(page, "#progress").text.startswith("Round 1 of 2")


def test_other_spelling_resumes_listener(page):
    answer_trials(page)
    find_element(page, "#leave").click()
    start_session(page, "p1")
    assert find_element(page, "#who").text == "Listener P1, 1 round finished."


def test_tabs_share_progress(page, listening_files):
    first_tab = page.current_window_handle
    page.switch_to.new_window("tab")
    page.get(listening_files.page_path.as_uri())
    answer_trials(page)
    find_element(page, "#next").click()
    page.close()
    page.switch_to.window(first_tab)
    wait_for_round(page, 2)


def test_saved_file_is_scorable_and_restores_progress(page, listening_files, download_directory):
    answer_trials(page)
    find_element(page, "#save").click()
    # Firefox creates an empty file first, and replaces it when the download completes.
    (path,) = wait_until(
        page, lambda: [path for path in download_directory.glob("*.json") if path.stat().st_size]
    )
    assert list(score_answers(listening_files.key_path, [path]).overall.values()) == [(3, 6)]

    clear_progress(page)
    find_element(page, "#earlier").send_keys(str(path))
    wait_for_round(page, 2)
