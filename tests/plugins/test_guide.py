import re
import tomllib
from pathlib import Path

from rlkit.cli import main

GUIDE = (Path(__file__).parents[2] / "docs" / "write-a-plugin.md").read_text()


def first_block(language):
    return re.search(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)[1]


def test_the_guides_plugin_loads_and_passes_every_check(install, capsys):
    ((name, module),) = tomllib.loads(first_block("toml"))["project"]["entry-points"]["rlkit"].items()
    install(name, first_block("python"), module=module)
    assert main(["plugins", "check", name]) == 0
    shown = capsys.readouterr().out
    assert "passed  compiled_equals_eager" in shown
    assert "0 failed, 0 skipped" in shown
