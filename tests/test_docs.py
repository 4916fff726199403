"""The code in the docs and the examples works."""

import re
import shlex
from pathlib import Path

import pytest

import rlkit
from rlkit.cli import main
from tools import spec_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("plugins/*/README.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def name(path):
    return str(path.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name)
def test_the_python_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "docs"}
    for block in blocks(page, "python"):
        exec(compile(block, f"<{name(page)}>", "exec"), names)
    assert len(names) > 2


def test_the_spec_file_in_the_docs_loads(tmp_path):
    (tmp_path / "spec.yaml").write_text(blocks(ROOT / "docs" / "specs.md", "yaml")[0])
    assert rlkit.load_spec(tmp_path / "spec.yaml").buffer.capacity == 200_000


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.yaml")), ids=name)
def test_the_command_in_an_example_trains_it(example, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    command = shlex.split(re.search(r"rlkit (train .*)", example.read_text())[1])
    assert main([*command, "--episodes", "6", "--out", str(tmp_path), "--backend", "eager"]) == 0
    assert rlkit.Agent.load(tmp_path / "agent.rlkit").spec == rlkit.load_spec(example)


def test_the_spec_reference_is_current():
    assert spec_reference.PAGE.read_text(encoding="utf-8") == spec_reference.page(), (
        "run tools/spec_reference.py"
    )
