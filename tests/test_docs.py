"""The examples in the README and the docs run as written, and what the docs point at exists."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from upslope.cli.main import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"```(python|console)\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    language, text = EXAMPLES[name]
    if language == "python":
        exec(text, {"__name__": __name__})
    for command in re.findall(r"^\$ upslope (.*)", text, re.MULTILINE):
        with pytest.raises(SystemExit, match=r"^0$"):
            app(shlex.split(command, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_code_exist(page):
    text = page.read_text("utf-8")
    for target in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (page.parent / target).exists()
    code = "".join(file.read_text("utf-8") for folder in ("src", "tests") for file in (ROOT / folder).rglob("*.py"))
    for test in re.findall(r"`(test_\w+)`", text):
        assert f"def {test}(" in code
    for class_name, method in re.findall(r"`([A-Z]\w+)\.([a-z_]+)`", text):
        assert re.search(rf"^class {class_name}\b(?:(?!^class ).)*def {method}\(", code, re.DOTALL | re.MULTILINE)


def test_the_reference_is_what_the_code_says():
    page = runpy.run_path(ROOT / "docs" / "reference.py")["page"]()
    assert page == (ROOT / "docs" / "reference.md").read_text("utf-8"), "run python docs/reference.py"
