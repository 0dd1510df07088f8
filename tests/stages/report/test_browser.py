"""The page as Chromium shows it."""

import pytest

import brdro_pipe

OVERFLOWING = """[...document.querySelectorAll('html, .card, .line, .trait, pre')]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.outerHTML.slice(0, 80))"""


@pytest.mark.parametrize("kind", ["table", "texts", "photos", "many_classes"])
def test_the_page_is_quiet_offline_and_fits_a_phone(kind, browser, request, markup, tmp_path):
    path = tmp_path / "report.html"
    reply = brdro_pipe.report(path, workdir=request.getfixturevalue(kind).work)
    # With the page's own policy off, only escaping stands between a user's markup and the browser.
    page = browser.new_page(bypass_csp=True, offline=True)
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda asked: requests.append(asked.url))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(box => box.open = true)")

    assert page.inner_text("h1") == reply["finding"]
    assert page.locator("script, #planted").count() == 0
    if kind in ("table", "texts"):
        assert markup[:40] in page.inner_text("#found")
    assert page.evaluate(
        "document.images.length > 2 && [...document.images].every(image => image.naturalWidth)"
    )
    for width in (320, 390, 780, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(OVERFLOWING) == [], width
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    page.close()


def test_the_policy_blocks_nothing_that_the_page_needs(browser, photos, tmp_path):
    brdro_pipe.report(tmp_path / "report.html", workdir=photos.work)
    page, complaints = browser.new_page(offline=True), []
    page.on("console", lambda message: complaints.append(message.text))
    page.goto((tmp_path / "report.html").as_uri())
    assert complaints == []
    assert page.evaluate("getComputedStyle(document.querySelector('.thumbnails')).display") == "grid"
    page.close()
