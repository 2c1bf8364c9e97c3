"""The tutorial and the guides run as they are written, and the reference is that of the code."""

import re
import runpy
import subprocess

import jobs
import manual
import pytest

# The tutorial's launch.py needs the SDK, so tests/containers/test_cloud_examples.py runs it.
EXPECTED = {
    "tutorial.md": r'(?s)check passed.*beats the baseline rules:timer.*\[\{"actions":2\}\]',
    "guides/own-network.md": "Service machine 2",
    "guides/several-agents.md": r"(?s)Mean Reward: 2\.0.*Policy seller: 1\.0.*The buyer bids 2",
    "guides/masks.md": "Ship from warehouse 2\nThe model beats",
    "guides/simulators.md": "(?s)Waiting: completed.*For a demand of 3, order 3",
    "guides/tuning.md": r"(?s)Published iteration 4 of trial [13].*sweeps\.html.*check passed",
    "guides/logged-data.md": "(?s)sequential_doubly_robust].*a high stock: 0 1",
    "guides/own-algorithm.md": r"went from \d\d to (\d\d\d|[5-9]\d)\.",
    "guides/from-stable-baselines3.md": r"Mean Reward: [2-5]\d\d",
}


def test_every_guide_is_followed():
    guides = {f"guides/{path.name}" for path in (jobs.ROOT / "docs/guides").glob("*.md")}
    assert guides == set(EXPECTED) - {"tutorial.md"}


@pytest.mark.slow
@pytest.mark.parametrize("page", EXPECTED)
def test_a_page_does_what_it_says(page, tmp_path):
    printed = manual.follow(page, tmp_path)
    assert re.search(EXPECTED[page], printed), printed
    assert "Dropped" not in printed, printed


def test_the_reference_is_current():
    pages = runpy.run_path(jobs.ROOT / "tools/write_reference.py")["pages"]()
    outdated = [path.name for path, text in pages.items() if path.read_text() != text]
    assert not outdated, "Run `make docs`."
    settings = pages[jobs.ROOT / "docs/reference/settings.md"]
    assert re.search(r"`clip_param`.* \| `0\.3`; `0\.4` for APPO \| PPO, APPO \|", settings)


def test_the_site_builds_with_no_broken_link(tmp_path):
    command = [jobs.BIN / "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=jobs.ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "tutorial-day.png" in (tmp_path / "tutorial.html").read_text()
