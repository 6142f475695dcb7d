"""The examples in the manual and in docstrings give what they show, and links lead somewhere."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

from docs.pictures import draw
from lucid_triton.ops import OPS

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("[!.]*/README.md")]
ON_THE_EMULATOR = ("docs/contributing/emulator.md", "docs/contributing/latency-model.md", "docs/tuning.md")
WITH_EXAMPLES = [path for path in ROOT.glob("lucid_triton/**/*.py") if ">>> " in path.read_text()]


@pytest.mark.parametrize("page", [str(page.relative_to(ROOT)) for page in sorted(PAGES) if ">>> " in page.read_text()])
def test_examples_in_pages(page, request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path / "cache"))
    if page in ON_THE_EMULATOR:
        request.getfixturevalue("gpu")
    text = (ROOT / page).read_text().replace("```", "")
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, page, page, 0))
    assert result.attempted
    assert not result.failed


def test_every_python_example_is_one_that_runs():
    assert not [page.name for page in PAGES if "```python" in page.read_text()]


@pytest.mark.parametrize("path", sorted(WITH_EXAMPLES), ids=lambda path: str(path.relative_to(ROOT)))
def test_examples_in_docstrings(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    assert not doctest.testmod(importlib.import_module(name)).failed


@pytest.mark.parametrize("op", [name for name, operation in OPS.items() if not operation.view])
def test_each_op_has_a_current_picture(op):
    assert (draw.FOLDER / f"{op}.svg").read_text(encoding="utf-8") == draw.picture(op), "run `make pictures`"
    assert f"pictures/{op}.svg" in (ROOT / "docs/pictures.md").read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
