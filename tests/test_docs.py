"""The examples in the README and the docs run as written, and what the docs point at exists.

A page's examples run in order in one folder, as a reader would run them. A block that begins with a comment naming a
file is saved as that file.
"""

import io
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from upslope.cli.main import app

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_PAGES = "models.md", "safety.md"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_COMMENT = re.compile(r"(?:#|/\*) (\w+\.(?:py|c))(?: \*/)?\n")

RELEASED = "7571925"  # the commit of version 0.1.0
RELEASED_PAGES = ["README.md"] + [
    f"docs/{name}.md"
    for name in ("agents", "deployment", "environments", "formats", "from-sb3", "mdps", "runs", "studies", "training")
]


def examples_of(page):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    return [(kind, text) for kind, text in blocks if kind in ("python", "console") or FILE_COMMENT.match(text)]


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "upslope":
        with pytest.raises(SystemExit, match=r"^0$"):
            app(arguments)
    elif program == "gcc" and not shutil.which("gcc"):
        pytest.skip("The rest of the page needs gcc.")
    else:
        subprocess.run([program, *arguments], check=True)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs a page's examples in a new folder, beside a copy of the `examples` that came with the page."""
    folder = tmp_path / "reader"

    def follow(page, root=ROOT):
        shutil.copytree(root / "examples", folder / "examples")
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # a study then starts one worker, not one for each core
        examples = examples_of(page)
        assert examples
        for kind, text in examples:
            if file := FILE_COMMENT.match(text):
                (folder / file[1]).write_text(text, "utf-8")
            elif kind == "python":
                exec(text, {"__name__": __name__})
            else:
                for line in re.findall(r"^\$ (.*)", text, re.MULTILINE):
                    run_command(line)

    yield follow
    # The next page must import its own copies.
    local_names = {path.stem for path in folder.glob("*.py")} | {"examples"}
    for name in [name for name in sys.modules if name.partition(".")[0] in local_names]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.name in SLOW_PAGES else [])
        for page in PAGES
        if page != TUTORIAL and examples_of(page)
    ],
)
def test_examples_run(page, follow, request):
    if page.name in ("README.md", "control.md", *SLOW_PAGES):  # they take about a million steps
        request.getfixturevalue("optimised")
    follow(page)


def test_the_tutorial_gives_a_good_controller_that_c_agrees_with(follow, capfd):
    follow(TUTORIAL)
    printed = capfd.readouterr().out
    policy, proportional = map(float, re.search(r"policy (\S+), proportional (\S+)", printed).groups())
    assert policy == pytest.approx(proportional, rel=0.15)
    in_python, in_c = (float(re.search(rf"{label} (\S+) L/s", printed)[1]) for label in ("119 cm:", "flow"))
    assert in_c == pytest.approx(in_python, abs=0.011)  # both are printed to two decimals


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder with the released version's docs and examples."""
    if not shutil.which("git"):
        pytest.skip("The released docs come from git.")
    command = ["git", "archive", RELEASED, "README.md", "docs", "examples"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout lacks commit {RELEASED}.")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", RELEASED_PAGES)
def test_the_released_examples_run_unchanged(page, released, follow):
    follow(released / page, released)


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def link_works(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_their_anchors_exist(page):
    links = re.findall(r"\]\((?!https:)([^)]+)\)", prose_of(page))
    assert [link for link in links if not link_works(page, link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_source_paths_exist(page):
    """A path may start at the repository's root, or inside the package."""
    text = page.read_text("utf-8")
    from_root = re.findall(r"(?<![\w/.])(?:src|tests|benchmarks|examples|docs)/[\w/.-]*\w", text)
    from_anywhere = re.findall(r"`(\w+/[\w/]+\.py)`", text)
    starts = (ROOT, ROOT / "src" / "upslope")
    assert [path for path in from_root + from_anywhere if not any((start / path).exists() for start in starts)] == []


@pytest.fixture(scope="module")
def code():
    return "".join(file.read_text("utf-8") for folder in ("src", "tests") for file in (ROOT / folder).rglob("*.py"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_tests_and_methods_exist(page, code):
    text = page.read_text("utf-8")
    assert [test for test in re.findall(r"`(test_\w+)`", text) if f"def {test}(" not in code] == []
    for class_name, member, link in re.findall(r"`([A-Z]\w+)\.([a-z_]+)`(?:\]\(([^)]+\.py)\))?", text):
        source = (page.parent / link).read_text("utf-8") if link else code
        definition = rf"^class {class_name}\b(?:(?!^class ).)*^    (?:def {member}\(|{member}:)"
        found = re.search(definition, source, re.DOTALL | re.MULTILINE) is not None
        assert found, f"{class_name}.{member}"


def test_the_reference_is_what_the_code_says():
    page = runpy.run_path(ROOT / "docs" / "reference.py")["page"]()
    assert page == (ROOT / "docs" / "reference.md").read_text("utf-8"), "run python docs/reference.py"
