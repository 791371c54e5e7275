"""The HTML report, in a real browser."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from common import BLUE, GREEN, RED, cli, named_color_model, parse_jsonl, save_color
from playwright.sync_api import expect, sync_playwright
from score_support import evaluated, logit_model, save_logits

import infer_cli as ic
from infer_cli.jobs.report import page as report_page
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

pytestmark = pytest.mark.usefixtures("color_default")

HOSTILE = "<img src=x onerror=alert(1)>"
DIM = (125, 116, 103)


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Afterwards, check that the page ran cleanly and fetched nothing."""
    page, trouble, local = browser.new_page(), [], ("file:///", "data:", "blob:")
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda d: d.accept() if d.type == "beforeunload" else trouble.append(d))
    page.on("request", lambda r: r.url.startswith(local) or trouble.append(r.url))
    yield page
    page.close()
    assert trouble == []


def visit(page, name="report.html"):
    page.goto(Path(name).absolute().as_uri())


def report(page, *arguments, code=0):
    cli(*arguments, "--report", "report.html", code=code)
    visit(page)


def paths(page):
    return page.locator("figcaption > .quiet").all_text_contents()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def open_picture(page, name):
    page.locator("figure", has_text=name).locator(".frame").click()


def saved(page):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("saved.csv")
    return list(csv.reader(Path("saved.csv").read_text("utf-8-sig").splitlines()))


@pytest.fixture
def photos():
    for name, color in {"a": RED, "b": RED, "c": GREEN, "d": BLUE, "dim": DIM}.items():
        save_color(f"in/{name}.png", color)


def test_the_unsure_come_first_and_the_filters_narrow(page, photos):
    Path("in/broken.png").touch()
    report(page, "classify", "in", "--min-score", "0.5", code=1)
    assert page.locator("h3").all_inner_texts() == ["Unsure", "Least sure first", "Failed"]
    assert paths(page)[0] == "in/dim.png"
    expect(page.locator("#failed")).to_contain_text("empty file")
    for words, count in [("RED", 3), ("red unsure", 1), ("failed", 1), ("zebra", 0), ("", 6)]:
        page.fill("#filter", words)
        expect(page.locator("figure")).to_have_count(count)
    page.select_option("#class", "red (3)")
    assert len(paths(page)) == 3
    page.select_option("#show", "Unsure (1)")
    assert paths(page) == ["in/dim.png"]


def test_a_picture_opens_larger_with_runners_up_that_the_records_lack(page, photos):
    report(page, "classify", "in", "-o", "out.jsonl")
    assert {len(record["top"]) for record in parse_jsonl(Path("out.jsonl").read_text())} == {1}
    cli("classify", "in", "-o", "out.jsonl", "--resume", "--report", "resumed.html")
    for name in ("report.html", "resumed.html"):
        visit(page, name)
        press(page, "ArrowRight", "ArrowRight", "Enter")
        order = paths(page)
        expect(page.locator("#name")).to_have_text(order[1])
        top = next(ic.classify(order[1], os.environ["INFER_CLI_MODEL"], top_k=3)).top
        choices = [f"{rank}{p.label}{p.score:.3f}" for rank, p in enumerate(top, 1)]
        expect(page.locator("#choices button")).to_have_text(choices)
        assert page.locator("#large img").evaluate("image => image.naturalWidth") == 480
        press(page, "ArrowRight", "ArrowRight", "ArrowLeft", "Escape")
        expect(page.locator("figure:focus")).to_contain_text(order[2])


def test_classify_correct_and_teach(page, photos):
    report(page, "classify", "in")
    expect(page.locator("#save")).to_be_disabled()
    open_picture(page, "dim.png")
    press(page, "e")
    page.keyboard.type("Grey")  # The keys of these letters must not act.
    page.click("#viewer-box button:has-text('Set new class')")
    press(page, "c", "z", "Escape")
    page.fill("#filter", "red")
    page.locator("figure input").nth(1).click()
    page.locator("figure input").nth(2).click(modifiers=["Shift"])
    page.click("#confirm")
    page.fill("#filter", "d.png")
    page.click("#select-all")
    page.fill("#bulk-box input", "GREEN")
    press(page, "Enter")
    rows = [["in/a.png", "red"], ["in/b.png", "red"], ["in/d.png", "green"], ["in/dim.png", "Grey"]]
    assert saved(page) == [["path", "label"], *rows]
    page.click("#undo")
    expect(page.locator("#reviewed")).to_have_text("3 reviewed, 1 corrected")
    page.reload()
    assert saved(page)[1:] == [*rows[:2], rows[3]]
    taught = cli("teach", "in", "--truth", "saved.csv", "-m", "../m.onnx", "-o", "t.onnx", "--json")
    counts = {c["label"]: c["examples"] for c in json.loads(taught.stdout)["classes"]}
    assert counts == {"Grey": 1, "red": 1}  # The two red ones are copies.
    assert evaluated("in", "-m", "t.onnx", "--truth", "saved.csv")["top1"] == 1


def test_corrections_follow_their_images_into_a_later_report(page, photos):
    report(page, "classify", "in")
    page.click("#select-all")
    press(page, "c")
    save_color("in/a.png", BLUE, (30, 30)), save_color("in/new.png")
    report(page, "classify", "in")
    page.select_option("#show", "Not yet reviewed")
    assert sorted(paths(page)) == ["in/a.png", "in/new.png"]


def test_a_browser_that_keeps_nothing_gets_a_warning(page, photos):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    report(page, "classify", "in")
    press(page, "ArrowRight", "c")
    expect(page.locator("#warning")).to_be_visible()
    assert len(saved(page)) == 2


def test_names_stay_text_in_the_page_and_through_the_csv(page, tmp_path, monkeypatch):
    labels = ["=1+1", f"</script>{HOSTILE}", 'a, "b";\tc\\x41', "crane", "crane", "__proto__"]
    model = logit_model(tmp_path / "m.onnx", 6, labels=labels)
    names = ["=cmd|' x'!A1", HOSTILE, 'a,b;c\n"d"\r', "caf\udce9 \u202e猫", " #space", "'\\x41"]
    names += ["<!--<script>", "@a\u2028b%41?#", "-1\tx"]
    for number, name in enumerate(names):
        save_logits(f"in/{name}.png", *(3 * (n == number % 6) + number / 16 for n in range(6)))
    monkeypatch.chdir("in")
    monkeypatch.setattr(report_page, "MOST_PICTURES", 0)  # So it has to find the files themselves.
    monkeypatch.setattr(report_page, "_PICTURES_BY_ATTENTION", 0)
    cli("classify", "--report", "report.html", "--", *(f"{name}.png" for name in names))
    visit(page)
    assert f"{HOSTILE}.png" in paths(page) and len(paths(page)) == len(names)
    page.wait_for_function("() => [...document.images].filter(i => i.naturalWidth).length == 9")
    page.click("#select-all")
    page.click("#confirm")
    assert not [cell for row in saved(page) for cell in row if cell.lstrip()[0] in "=+-@"]
    os.rename("saved.csv", "../saved.csv")
    monkeypatch.chdir("..")
    os.rename("in", "moved")
    found = evaluated("moved", "--truth", "saved.csv")
    assert (found["scored"], found["top1"]) == (len(names), 1)
    cli("teach", "moved", "--truth", "saved.csv", "-m", model, "-o", "taught.onnx")
    with ic.Classifier("taught.onnx") as taught:
        assert set(taught.labels) == {*labels, "crane_3", "crane_4"} - {"crane"}


def test_an_eval_report(page):
    pictures = {"red/right": RED, "red/misfiled": BLUE, "green/dim": DIM, "blue/right": BLUE}
    for name, color in pictures.items():
        save_color(f"data/{name}.png", color)
    report(page, "eval", "data")
    expect(page.locator("dl")).to_contain_text("50.0%")
    assert page.locator("h3").all_inner_texts()[:2] == ["Likely mislabels", "Other mistakes"]
    assert paths(page)[:2] == ["data/red/misfiled.png", "data/green/dim.png"]
    summary = evaluated("data")
    cells = [str(count or "") for row in summary["confusion_matrix"]["counts"] for count in row]
    expect(page.locator("#matrix button")).to_have_text(cells)
    for name in ("calibration", "coverage"):
        points = page.get_by_role("img", name=f"{name} curve").locator("circle")
        expect(points).to_have_count(len(summary[name]))

    page.get_by_label("known as green, taken for red").click()
    assert paths(page) == ["data/green/dim.png"]
    press(page, "k")
    page.click("#cell")
    open_picture(page, "misfiled")
    press(page, "1", "Escape")
    expect(page.locator("#reviewed")).to_have_text("2 reviewed, 1 corrected")
    assert len(saved(page)) == 5
    assert evaluated("data", "--truth", "saved.csv")["top1"] == 0.75


def test_several_labels(page, tmp_path):
    logit_model(tmp_path / "m.onnx", 3, "Sigmoid", ["cat", "a;b", "tree"])
    for name, row in {
        "a": (3, 2, -3),
        "b": (-1, -2, -3),
        "c": (-3, -4, 2),
        "d": (4, -4, -4),
    }.items():
        save_logits(f"in/{name}.png", *row)
    report(page, "classify", "in", "--threshold", "0.5")
    page.click("#select-all")
    press(page, "c")
    open_picture(page, "a.png")
    press(page, "1", "3", "Escape")
    rows = [
        ["in/a.png", "a\\x3bb;tree"],
        ["in/b.png", ""],
        ["in/c.png", "tree"],
        ["in/d.png", "cat"],
    ]
    assert saved(page) == [["path", "labels"], *rows]
    assert evaluated("in", "--truth", "saved.csv")["exact_match"] == 0.75
    taught = cli("teach", "in", "--truth", "saved.csv", "-m", "../m.onnx", "-o", "taught.onnx")
    assert "not used: 2 images with several classes or none" in taught.stderr
    report(page, "eval", "in", "--truth", "saved.csv")
    assert paths(page)[0] == "in/a.png" and not page.locator("#matrix").count()


def test_a_narrow_screen(page, tmp_path):
    named_color_model(tmp_path, labels=[f"{n}{'w' * 60}" for n in range(20)])
    for number in range(20):
        save_color(f"data/{number}/{'long' * 40}.png")
    page.set_viewport_size({"width": 320, "height": 600})
    report(page, "eval", "data", "--min-recall", "0.5", code=3)
    page.click("#select-all")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.locator("figure .frame").first.click()
    assert page.locator("#details").evaluate("e => e.scrollWidth") <= 320
    page.click("#confirm-one")
    page.click("#close")
    expect(page.locator("#reviewed")).to_contain_text("1 reviewed")


def test_without_scripts_the_pictures_still_show(browser, photos):
    with browser.new_context(java_script_enabled=False) as context:
        report(page := context.new_page(), "classify", "in")
        assert paths(page)[0] == "in/dim.png" and page.locator("figure img").count() == 5


def test_100_000_images(page, monkeypatch):
    monkeypatch.setattr(report_page, "_LARGE_SIDE", 200)
    made = report_page.Report(resolve(ModelOptions(os.environ["INFER_CLI_MODEL"])))
    save_color("a.png")
    for number in range(100_000):
        top = (ic.Prediction(number % 1500, "", number / 100_000),)
        made.add(ic.Result(f"{number}.png", top))
    for number in range(1500):
        os.link("a.png", f"{number}.png")
    made.write(Path("report.html"))
    assert Path("report.html").stat().st_size < 8_000_000
    assert Path("report.html").read_text().count("<figure") == report_page.MOST_PICTURES
    visit(page)
    assert page.evaluate("document.querySelectorAll('*').length") < 3000
    page.click("#select-all")
    press(page, "c")
    page.reload()
    expect(page.locator("#reviewed")).to_have_text("100,000 reviewed, 0 corrected")
    page.click("#later")
    expect(page.locator("#page")).to_have_text("49 to 96")
    page.fill("#filter", "99999")
    expect(page.locator("#count")).to_have_text("1 of 100,000 images")
