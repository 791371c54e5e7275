"""The HTML report, in a real browser."""

import os
import shutil
from pathlib import Path

import pytest
from common import BLUE, GREEN, RED, cli, named_color_model, save_color
from playwright.sync_api import expect, sync_playwright

import infer_cli as ic
from infer_cli.jobs.report import MOST_THUMBNAILS, Report
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

pytestmark = pytest.mark.usefixtures("color_default")

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    """Open a report, and afterwards check that it ran cleanly and fetched nothing."""
    page, trouble = browser.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))

    def visit(name):
        page.goto(Path(name).absolute().as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []


def test_a_classify_report(show, tmp_path):
    named_color_model(tmp_path, labels=["red", f"</script>{HOSTILE}", "blue"])
    for name, color in {"a": RED, "b": RED, "dim": (125, 116, 103), HOSTILE: GREEN}.items():
        save_color(f"in/{name}.png", color)
    Path("in/broken.png").touch()
    cli("classify", "in", "--report", "report.html", "--min-score", "0.5", code=1)
    page = show("report.html")
    assert page.locator("h2").all_inner_texts() == [
        "Failed",
        "Least sure",
        "Images by predicted class",
    ]
    expect(page.locator("#failed")).to_contain_text("empty file")
    expect(page.locator("#least-sure figure").first).to_contain_text("in/dim.png")
    assert page.locator("#classes h3").all_inner_texts() == ["red 3", f"</script>{HOSTILE} 1"]
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth == 128)")
    for words, count in [
        ("ONERROR", 1),
        ("red", 3),
        ("red unsure", 1),
        ("failed", 1),
        ("zebra", 0),
    ]:
        page.fill("#filter", words)
        expect(page.locator("figure:visible")).to_have_count(count)
    page.fill("#filter", "")
    expect(page.locator("figure:visible")).to_have_count(8)


def test_an_eval_report_and_one_after_a_resume(show):
    save_color("data/red/right.png")
    cli("classify", "data", "-o", "out.jsonl")
    save_color("data/red/wrong.png", BLUE)
    cli("classify", "data", "-o", "out.jsonl", "--resume", "--report", "resumed.html")
    expect(show("resumed.html").locator("#classes figure")).to_have_count(2)
    cli("eval", "data", "--report", "report.html")
    page = show("report.html")
    expect(page.locator("dl")).to_contain_text("50.0%")
    expect(page.locator("#mistakes figure")).to_contain_text(["should be red"])
    expect(page.locator("section", has_text="Commonest confusions").locator("td")).to_have_text(
        ["0 red", "2 blue", "1"]
    )


def test_100_000_images(show):
    report = Report(resolve(ModelOptions(os.environ["INFER_CLI_MODEL"])))
    path = str(save_color("a.png"))
    for number in range(100_000):
        top = (ic.Prediction(number % 1500, "", number / 100_000),)
        report.add(ic.Result(path if number < 99_999 else "the-last-one.png", top))
    report.write(Path("report.html"))
    assert Path("report.html").stat().st_size < 8_000_000
    page = show("report.html")
    assert 900 < page.locator("img").count() <= MOST_THUMBNAILS
    page.fill("#filter", "last-one")
    expect(page.locator("#found")).to_contain_text("1 of 100,000 images match")
