"""The manual stays true: its examples run, its links lead somewhere, its reference is current."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import napari_clusterseg as cs
from docs import generate

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, name_of(page), "exec"), names)


def test_docstring_examples_give_what_they_show():
    runner = doctest.DocTestRunner()
    for name in cs.__all__:
        if inspect.isfunction(function := getattr(cs, name)):
            for test in doctest.DocTestFinder().find(function):
                runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not target.exists() or not anchor:
        return target.exists()
    headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.M)
    return anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_generated_files_are_current():
    stale = [p.name for p, text in generate.files().items() if p.read_text("utf-8") != text]
    assert stale == [], "Run `python -m docs.generate`."
