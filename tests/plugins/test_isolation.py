import importlib
import sys

import pytest

import rlkit
from rlkit.cli import main
from rlkit.parts import PluginError
from rlkit.specs import plugins
from rlkit.testing import RandomMDP, small_spec

SOUND = """
from typing import Literal
from rlkit.parts import *

class Rule(TargetSpec):
    kind: Literal["NAME.rule"] = "NAME.rule"

    def backup(self, step):
        return Backup.of_action(step.target_next.argmax(-1))

class Twin(Rule):
    kind: Literal["NAME.rule"] = "NAME.rule"

@hookimpl
def rlkit_contribute():
    return Contribution(parts=[Rule], presets={"NAME.agent": {"target": "NAME.rule"}})
"""
GOOD, BAD = SOUND.replace("NAME", "good"), SOUND.replace("NAME", "bad")
BREAKAGES = {
    "import error": ("import no_such_module", "No module named 'no_such_module'"),
    "syntax error": ("def", "SyntaxError"),
    "exit": ("import sys; sys.exit(3)", "SystemExit: 3"),
    "misspelt hook": (BAD.replace("rlkit_contribute", "rlkit_contribut"), "unknown hook 'rlkit_contribut'"),
    "unmarked hook": (BAD.replace("@hookimpl", ""), "marked @hookimpl"),
    "hook that raises": (BAD.replace("return Contribution", "1 / 0, Contribution"), "ZeroDivisionError"),
    "duplicate kind": (BAD.replace("[Rule]", "[Rule, Twin]"), "both Rule and Twin"),
    "built-in kind": (BAD.replace("bad.rule", "double"), "must start with 'bad.'"),
    "another's kind": (GOOD, "must start with 'bad.'"),
    "bad field": (
        BAD.replace("\n\n    def backup", "\n    size: 'Nope' = 1\n    def backup"),
        "`Rule` is not fully defined",
    ),
}


def assert_the_rest_works():
    assert rlkit.AgentSpec(target="double").target.__module__ == "rlkit.parts.rules"
    assert rlkit.preset("good.agent").target.__module__ == "fake_good"
    assert "good.rule" in str(rlkit.AgentSpec.model_json_schema())
    assert (
        rlkit.Agent(RandomMDP(), small_spec(target="good.rule"), backend="eager").learn(10).num_timesteps
        == 10
    )


@pytest.mark.parametrize(("source", "reason"), BREAKAGES.values(), ids=BREAKAGES)
def test_a_broken_plugin_says_why_and_affects_no_spec_that_does_not_name_it(install, capsys, source, reason):
    install("good", GOOD)
    install("bad", source)
    assert main(["plugins", "list"]) == 0
    assert reason in next(line for line in capsys.readouterr().out.splitlines() if "BROKEN" in line)
    for naming_it in (lambda: rlkit.AgentSpec(target="bad.rule"), lambda: rlkit.preset("bad.agent")):
        with pytest.raises(ValueError, match=rf"'bad' \(fake_bad\), which is broken.*{reason}"):
            naming_it()
    assert_the_rest_works()


def test_two_owners_of_one_name_are_both_named(install):
    install("good", GOOD)
    install("bad", BAD, owner="fake_first")
    install("bad", BAD, owner="fake_second")
    with pytest.raises(PluginError, match=r"(?=.*fake_first)(?=.*fake_second).*uninstall one"):
        rlkit.preset("bad.agent")
    assert_the_rest_works()


def test_malformed_metadata_hides_no_other_plugin(install):
    install("good", GOOD)
    install("bad", entry_points="[rlkit]\nno equals sign\n")
    assert_the_rest_works()


def test_a_spec_imports_only_the_plugins_that_it_names(install):
    install("good", GOOD)
    install("bad", BAD)
    rlkit.preset("default")
    assert not {"fake_good", "fake_bad"} & set(sys.modules)
    rlkit.preset("good.agent")
    assert "fake_bad" not in sys.modules


def test_a_plugin_may_make_a_spec_while_it_is_imported(install):
    install("good", GOOD.replace("@hookimpl", "import rlkit\nrlkit.AgentSpec(target=Rule())\n@hookimpl"))
    importlib.import_module("fake_good")
    assert_the_rest_works()


def test_a_missing_plugin_is_named_with_how_to_install_ours(monkeypatch):
    monkeypatch.setattr(plugins, "_entry_points", dict)
    with pytest.raises(PluginError, match=r"'pqn', which is not installed.*pip install \./plugins/pqn"):
        rlkit.preset("pqn.pqn")
    with pytest.raises(ValueError, match=r"'rainbw', which is not installed.*Did you mean 'rainbow'"):
        rlkit.AgentSpec(value="rainbw.c51")


def test_list_shows_kinds_presets_owners_and_versions(install, capsys):
    install("good", GOOD)
    install("bad", r"raise RuntimeError('[red]\x1b[2J')")
    assert main(["plugins", "list"]) == 0
    shown = capsys.readouterr().out
    assert "good (fake_good 1.2.3)\n  target     good.rule\n  presets    good.agent\n" in shown
    assert f"rlkit (rlkit-agents {rlkit.__version__})" in shown
    assert r"RuntimeError: [red]\x1b[2J" in shown


def test_check_exits_with_one_only_if_a_promise_is_broken(install, capsys):
    install("good", GOOD)
    install("bad", BAD.replace("step.target_next", "step.next_atoms.mean()").replace('"target"', '"targt"'))
    quick = ["--skip", "compiled_equals_eager", "--examples", "5"]
    assert main(["plugins", "check", "good.rule", *quick]) == 0
    assert "0 failed" in capsys.readouterr().out
    assert main(["plugins", "check", "bad", *quick]) == 1
    shown = capsys.readouterr().out
    assert "FAILED  masked_actions_never_matter\n    Promise: " in shown
    assert "Minimal example:" in shown
    assert "FAILED  preset_is_valid" in shown
    assert main(["plugins", "check", "good.rul"]) == 1
    assert "Did you mean 'good.rule'" in capsys.readouterr().err
