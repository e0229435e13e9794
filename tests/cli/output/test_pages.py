"""The review pages, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.samples import PHOTOS, ROOT, shape
from vlkit.captioning.results import Explanation
from vlkit.cli.output.pages import CaptionPage


@pytest.fixture
def visit(browser):
    """Opens a file, and fails if the page runs into an error, shows a dialog or asks for more."""
    page, trouble = browser.new_page(), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda sent: sent.is_navigation_request() or trouble.append(sent.url))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert not trouble


def test_5000_captions_go_least_certain_first_and_by_keyboard(visit, tmp_path):
    shape("red").save(photo := tmp_path / "<img src=x onerror=alert(1)>.png")
    box, captions = (0.1, 0.1, 0.6, 0.6), CaptionPage()
    for number in range(5000):
        record = {
            "image": str(photo),
            "caption": f"Box {number}.",
            "score": -number,
            "status": "ok",
        }
        captions.add_record(record, Explanation([box], [(box, (0.5, 0.5, 1, 1))]))
    captions.write(tmp_path / "page.html", [str(photo)])

    page = visit(tmp_path / "page.html")
    for key in "jjjk":
        page.keyboard.press(key)
    focused = page.locator(":focus")
    expect(focused).to_contain_text("Box 4998.")
    expect(focused).to_contain_text(photo.name)
    expect(focused.locator("img")).to_have_js_property("naturalWidth", 96)
    expect(focused.locator("rect")).to_be_visible()
    page.keyboard.press("r")
    expect(focused.locator("rect")).to_be_hidden()
    page.keyboard.press("End")
    expect(page.get_by_text("Box 0.")).to_be_in_viewport()


def test_a_chat_shows_its_mentions_and_their_ranked_photos(visit, vlkit, tmp_path):
    chat, html = ROOT / "examples" / "chat.txt", tmp_path / "page.html"
    records = vlkit(
        "resolve", chat, "--images", PHOTOS, "--html", html, "--format", "jsonl"
    ).records
    page = visit(html)
    assert page.locator("p mark").all_inner_texts() == [record["mention"] for record in records]
    page.keyboard.press("j")
    expect(focused := page.locator(":focus")).to_contain_text(records[0]["description"])
    expect(focused).to_contain_text(records[0]["ranking"][0]["image"])
