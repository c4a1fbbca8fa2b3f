"""The manual's examples run, its links lead somewhere, and it covers the public names."""

import importlib.util
import re
from pathlib import Path

import pytest

import hgr
from hgr.errors import MissingExtraError

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!http)([^)#\s]+)", text):
        assert (page.parent / link).exists(), link
    if "import torch" in text and not importlib.util.find_spec("torch"):
        pytest.skip("needs the nn extra")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        try:
            exec(compile(block, page.name, "exec"), names)
        except MissingExtraError as error:
            pytest.skip(str(error))


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`(?:hgr\.(\w+)|(Marginals|Schema)`)", reference))
    assert set(hgr.__all__) - {name for pair in named for name in pair} == set()
