"""The docs' examples run as they are written, and their links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.harness import REPO

PAGES = [REPO / "README.md", REPO / "CHANGELOG.md", *sorted((REPO / "docs").glob("*.md"))]
RUN = [
    "jobs.md",
    "output.md",
    "terminals.md",
    "gangs.md",
    "control.md",
    "python.md",
    "slurm.md",
    "grid.md",
    "services.md",
    "operations.md",
    "simulator.md",
]


def blocks(page):
    found = re.findall(r"^ *```(sh|python)\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, textwrap.dedent(text)) for language, text in found]


def run(cluster, language, text):
    env = cluster.env | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    command = [sys.executable, "-c", text] if language == "python" else ["bash", "-euc", text]
    done = subprocess.run(command, env=env, cwd=cluster.home, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("name", RUN)
def test_the_examples_of_a_page_run(cluster, name):
    found = blocks(REPO / "docs" / name)
    assert found
    for language, text in found:
        run(cluster, language, text)


@pytest.fixture
def newcomer(bare):
    del bare.env["GRIDDEN_CREDENTIALS"]
    bare.env["XDG_CONFIG_HOME"] = str(bare.home)
    return bare


def test_the_readmes_first_cluster_runs(newcomer):
    (text,) = [text for _, text in blocks(PAGES[0]) if "gridden up" in text]
    run(newcomer, "sh", text)


def test_an_author_gets_from_an_empty_file_to_a_live_algorithm(newcomer):
    (_, first_try), *steps = blocks(REPO / "docs" / "algorithms.md")
    mine = newcomer.home / "mine.py"
    mine.write_text(first_try)
    mine.chmod(0o755)
    assert "it never placed J.1" in newcomer.run("algorithm", "check", mine, code=1).stdout
    shutil.copytree(REPO / "examples", newcomer.home / "examples")
    shutil.copy(REPO / "examples" / "algorithms" / "first_fit.py", mine)
    for language, text in steps:
        run(newcomer, language, text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
