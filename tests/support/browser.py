"""Opening our pages in headless Chromium."""

import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.outside import program

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

_CHARTS = """charts => charts.map(chart => {
    const frame = chart.getBoundingClientRect();
    const ink = [...chart.querySelectorAll('.series:not(.mark) path')].map(path => {
        const box = path.getBoundingClientRect(), style = getComputedStyle(path);
        return box.width + box.height > 0 && style.stroke !== 'none' && box.left >= frame.left - 1
            && box.right <= frame.right + 1 && box.top >= frame.top - 1 && box.bottom <= frame.bottom + 1;
    });
    return [chart.getAttribute('aria-label'), frame.width > 200 && ink.length > 0 && ink.every(Boolean)];
})"""


@contextmanager
def chromium():
    path = program("chromium")
    # Playwright starts it from an event loop of its own, where `--quick` could not skip the test.
    sys.audit("subprocess.Popen", path, [path], None, None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def opened(browser, file, **context):
    """Yields the page, having checked that its charts draw; checks at the end that it logged and fetched nothing."""
    page = browser.new_page(offline=True, **context)
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    try:
        page.goto(file.as_uri())
        assert [label for label, drawn in page.eval_on_selector_all("svg.chart", _CHARTS) if not drawn] == []
        yield page
        assert complaints == []
        assert requests == [file.as_uri()]
    finally:
        page.close()


def chart_titles(page):
    return page.locator("figcaption b").all_inner_texts()
