"""Every example in the docs runs, for just long enough that its losses are computed."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.pages import blocks, run_page
from tests.support.tools import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(x, id=x.name, marks=[pytest.mark.slow] * (x.name == "inputs.md"))
        for x in PAGES
        if blocks(x)
    ],
)
def test_the_examples_of_a_page_run(page, hrl_main, monkeypatch):
    run_page(page, ROOT / "examples", hrl_main, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    text = re.sub(r"^\[.*\]: (.*)", r"](\1)", page.read_text(), flags=re.M)
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", x.lower().replace(" ", "-")) for x in titles]


@pytest.mark.parametrize("page", ["reference", "api"])
def test_a_generated_page_is_current(page):
    made = subprocess.check_output([sys.executable, ROOT / f"docs/make_{page}.py"], text=True)
    assert made == (ROOT / f"docs/{page}.md").read_text(), "run `make reference`"


def test_the_site_builds_with_every_page_in_its_search(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    found = json.loads((tmp_path / "search/search_index.json").read_text())["docs"]
    assert len({entry["location"].partition("#")[0] for entry in found}) == len(PAGES)
    assert (tmp_path / "videos/fetch_pick.gif").exists()


def test_the_example_score_is_under_thirty_lines():
    (score,) = [text for _, text in blocks(ROOT / "docs/curiosity.md") if "GoalScore" in text]
    assert len(score.splitlines()) < 30


def test_clips_are_under_a_megabyte():
    sizes = [clip.stat().st_size for clip in (ROOT / "videos").iterdir()]
    assert sizes and max(sizes) < 1_000_000
