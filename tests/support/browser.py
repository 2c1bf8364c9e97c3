"""A page in headless Chromium, with all that it logs and asks for."""

import contextlib
import shutil

import jobs
import pytest
from playwright.sync_api import sync_playwright

# Without these, Chromium itself looks up its maker's hosts.
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_COLOURED_PIXELS = """canvas => {
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
  let count = 0;
  for (let i = 0; i < data.length; i += 4)
    count += data[i + 3] > 0 && Math.abs(data[i] - data[i + 2]) > 60;
  return count;
}"""


@contextlib.contextmanager
def chromium():
    program = (
        shutil.which("chromium")
        or shutil.which("google-chrome")
        or shutil.which("chromium-browser")
    )
    assert program, "Run `make test-slow`, which installs Chromium."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


class Page:
    def __init__(self, browser, url, **options):
        self.tab = browser.new_page(**{"viewport": {"width": 1280, "height": 900}, **options})
        self.errors = []
        self.requests = []
        self.tab.on("console", lambda message: self.errors.append(message.text))
        self.tab.on("pageerror", lambda error: self.errors.append(str(error)))
        self.tab.on("request", lambda request: self.requests.append(request.url))
        self.tab.goto(url)

    def text(self, selector):
        return self.tab.inner_text(selector)

    def cells(self, section):
        return self.tab.eval_on_selector_all(
            f"{section} tr",
            "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))",
        )

    def evaluate(self, expression):
        """After uPlot has drawn."""
        self.tab.evaluate("new Promise(requestAnimationFrame)")
        return self.tab.evaluate(expression)

    def ink(self, chart):
        """The pixels of the curves and the marks. The grid and the labels are grey."""
        self.tab.evaluate("new Promise(requestAnimationFrame)")
        return self.tab.eval_on_selector(f"#{chart} canvas", _COLOURED_PIXELS)

    def data(self, chart):
        return self.tab.evaluate("id => charts.get(id).data", chart)

    def assert_clean(self, allowed):
        assert self.errors == [], self.errors
        assert [url for url in self.requests if not url.startswith((allowed, "data:"))] == []


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page, or makes one for folders with the real command.

    Afterwards checks that each was clean.
    """
    pages = []

    def opened(*paths, **options):
        file = paths[0] if paths[0].is_file() else tmp_path / "report.html"
        if file != paths[0]:
            result = jobs.cli("report", *paths, "--output", file)
            assert result.returncode == 0, result.stderr
        pages.append((Page(browser, file.as_uri(), **options), file.as_uri()))
        return pages[-1][0]

    yield opened
    for own, url in pages:
        own.assert_clean(url)
        own.tab.close()
