import runpy
import tomllib
from contextlib import suppress

import pytest

import rlkit
from rlkit.cli import main
from rlkit.scaffold import EXAMPLES
from rlkit.specs.slots import SLOTS
from rlkit.specs.spec import parts_of
from rlkit.testing import NotApplicable, conformance_checks


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def test_every_slot_has_a_template():
    assert set(EXAMPLES) == set(SLOTS)


@pytest.mark.parametrize("slot", EXAMPLES)
def test_a_new_plugin_registers_a_conforming_part_and_a_preset_that_uses_it(
    slot, install, monkeypatch, tmp_path
):
    name = f"my-{slot}"
    assert main(["plugins", "new", name, "--slot", slot]) == 0
    folder = tmp_path / "work" / name
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    monkeypatch.syspath_prepend(folder)
    install(name, module=project["entry-points"]["rlkit"][name])

    kind = f"{name}.{EXAMPLES[slot].kind}"
    assert (slot, kind) in [(part.slot, part.kind) for part in parts_of(rlkit.preset(kind))]
    assert kind in (folder / "README.md").read_text()
    (tests,) = (folder / "tests").iterdir()
    generated = runpy.run_path(tests)
    generated["test_a_preset_moves_towards_the_optimal_values"](kind)
    for check in conformance_checks(name, skip=["compiled_equals_eager"], examples=10):
        with suppress(NotApplicable):
            check.run()
    # This raises if Numba cannot lower the part, which the suite lets pass.
    rlkit.Agent("CartPole-v1", kind, backend="numba", device="cpu")


def test_several_slots_go_in_one_plugin(install, monkeypatch, tmp_path):
    assert main(["plugins", "new", "both", "--slot", "head", "--slot", "sync", "--out", "here"]) == 0
    monkeypatch.syspath_prepend(tmp_path / "work" / "here")
    install("both", module="rlkit_both")
    assert {check.kind for check in conformance_checks("both")} == {"both.max-dueling", "both.annealed"}


@pytest.mark.parametrize(
    "words",
    [[name] for name in ("", "../up", "a.b", "Rule", "1st", 'a"b', "a\n", "$name", "é", "a" * 41, "agents")]
    + [["fine", "--slot", "../hook"]],
)
def test_a_bad_name_or_slot_is_refused_and_nothing_is_written(words, capsys, tmp_path):
    assert main(["plugins", "new", *words]) == 1
    assert repr(words[-1]) in capsys.readouterr().err
    assert [path.name for path in tmp_path.rglob("*")] == ["work"]


def test_nothing_is_ever_overwritten(capsys, tmp_path):
    assert main(["plugins", "new", "mine"]) == 0
    readme = tmp_path / "work" / "mine" / "README.md"
    readme.write_text("my notes")
    assert main(["plugins", "new", "mine"]) == 1
    assert main(["plugins", "new", "mine", "--out", str(readme)]) == 1
    assert "already exists" in capsys.readouterr().err
    assert readme.read_text() == "my notes"
