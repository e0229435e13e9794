"""The page, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.server.serving import png, until
from vlkit.server.access import Access

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def visit(browser):
    """Fails if the page runs into an error, shows a dialog or asks another host for anything."""
    page, trouble = browser.new_page(viewport={"width": 360, "height": 640}), []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("console", lambda line: "Security Policy" in line.text and trouble.append(line.text))

    def open_(client, view=""):
        page.on("request", lambda sent: client.url in sent.url or trouble.append(sent.url))
        page.goto(f"{client.url}/{view}")
        return page

    yield open_
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()
    assert not trouble


def file(name, content):
    return {"name": name, "mimeType": "image/png", "buffer": content}


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def test_photos_wait_and_then_show_a_caption_or_a_cause(visit, client):
    page, held = visit(client), []
    page.route("**/captions", lambda route: held.append(route))
    page.set_input_files("#photos", [file(MARKUP * 3, png("red")), file("bad.png", b"junk")])
    cards = page.locator("#captions-list li")
    expect(cards).to_contain_text(["Writing a caption"] * 2)
    until(lambda: page.evaluate("true") and len(held) == 2)
    for route in held:
        route.continue_()
    expect(cards).to_contain_text(["A red box", "Cannot read it: not a JPEG"])
    expect(cards.first).to_contain_text(MARKUP)
    expect(cards.last).to_contain_text("No preview")


def test_a_dropped_photo_is_captioned_once_the_key_is_given(visit, serve):
    page = visit(serve(access=Access(key="sesame")))
    for key, prompt in [("wrong", "needs its API key"), ("sesame", "That key was refused")]:
        expect(page.get_by_text(prompt)).to_be_visible()
        page.get_by_label("API key", exact=True).fill(key)
        page.keyboard.press("Enter")
    dropped = page.evaluate_handle(
        """(bytes) => {
            const dropped = new DataTransfer();
            dropped.items.add(new File([new Uint8Array(bytes)], "a.png"));
            return dropped;
        }""",
        list(png("blue")),
    )
    page.dispatch_event(".drop", "drop", {"dataTransfer": dropped})
    expect(page.locator("#captions-list")).to_contain_text("A blue box")


def test_a_chat_by_keyboard_lights_pictures_up_and_takes_a_correction(visit, serve, shop):
    page = visit(serve(shop), "#chat")
    expect(page.locator(".picture img").last).to_have_js_property("naturalWidth", 96)
    page.locator(".picture").nth(1).press("Space")
    with page.expect_request("**/turns") as sent:
        say(page, text := f"🦓 {MARKUP} 🦓")
    assert sent.value.post_data_json["shown"] == [["p0", "p1", "p2"]]
    expect(page.locator(".meant")).to_contain_text(["p1"])
    expect(page.locator("#log mark")).to_have_text(text)
    for key in ("Shift+Tab", "Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".meant")).to_contain_text(["p2"])
    expect(page.locator("#log")).to_contain_text("p2 (corrected)")


def test_uploads_a_lost_reply_and_a_new_chat(visit, client):
    page, live = visit(client, "#chat"), client.service.chats.live
    expect(page.get_by_text("No pictures yet")).to_be_visible()
    files = [file("a.png", png("red")), file("bad.png", b"junk"), file("a.jpg", png("blue"))]
    page.set_input_files("#uploads", files)
    expect(page.locator(".picture small")).to_have_text(["a", "a 2"])
    expect(page.locator("#picture-error")).to_contain_text("Cannot add bad.png")
    page.get_by_label("Remove a 2").click()
    expect(page.locator(".picture")).to_have_count(1)

    page.route("**/turns", lambda route: route.fetch() and route.abort(), times=1)
    page.locator(".picture").click()
    say(page, "this one")
    page.get_by_text("Try again").click()
    expect(page.locator(".meant")).to_be_visible()
    chat = f"/v1/conversations/{next(iter(live))}"
    assert client.ok("GET", chat)["turns"] == 1

    page.get_by_text("New chat").click()
    expect(page.get_by_text("No messages yet")).to_be_visible()
    until(lambda: client.get(chat).status_code == 404)
