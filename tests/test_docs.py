"""The manual stays true: its examples run, its links lead somewhere, its reference is current."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import napari_clusterseg as cs
from docs import generate
from napari_clusterseg.io.tables import read_tables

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


FUNCTIONS = [
    *(each for name in cs.__all__ if inspect.isfunction(each := getattr(cs, name))),
    cs.methods.resolve,
    read_tables,
]
METHOD_CLASSES = [type(method) for method in cs.METHODS]
ESTIMATORS = [each for each in vars(cs.estimators).values() if hasattr(each, "_method")]


@pytest.mark.filterwarnings("ignore::napari_clusterseg.ClusterSegWarning")
@pytest.mark.parametrize(
    "public", [*FUNCTIONS, *METHOD_CLASSES, *ESTIMATORS, cs.Recipe, cs.Project]
)
def test_docstring_examples_give_what_they_show(public, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = dict(vars(inspect.getmodule(public)))
    test = doctest.DocTestParser().get_doctest(public.__doc__, names, public.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > 0
    assert failed == 0


@pytest.mark.parametrize("public", [*FUNCTIONS, *METHOD_CLASSES, *ESTIMATORS])
def test_help_lists_every_argument(public):
    text = inspect.getdoc(public)
    arguments = getattr(public, "model_fields", None) or inspect.signature(public).parameters
    listed = re.findall(r"\w+", " ".join(re.findall(r"^[\w*, ]+(?= :|$)", text, re.M)))
    assert set(arguments) - {"name"} <= set(listed)
    assert "Returns\n---" in text or inspect.isclass(public)


@pytest.mark.parametrize("method", METHOD_CLASSES)
def test_a_method_is_exported_with_its_references(method):
    assert getattr(cs.methods, method.__name__) is method
    assert "References\n---" in method.__doc__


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
