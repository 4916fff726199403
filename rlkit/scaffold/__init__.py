"""Writes a new plugin: an installable package with working parts, tests and a README."""

import re
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from rlkit.core.errors import SpecError

_TEMPLATES = Path(__file__).parent / "templates"
# No character of such a name means anything in Python, TOML, Markdown, a path or a shell.
_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_MAX_NAME = 40
# `rlkit` stands for the built-in parts, and the distribution `rlkit-agents` is rlkit itself.
_RESERVED = ("rlkit", "agents")


class Example(NamedTuple):
    """The part in `templates/parts/<slot>.py`."""

    spec: str
    kind: str
    place: str
    """The field of an `AgentSpec` that it goes in."""


EXAMPLES = {
    "target": Example("Softmax", "softmax", "target"),
    "policy": Example("Ranked", "ranked", "policy"),
    "value": Example("LogCosh", "log-cosh", "value"),
    "schedule": Example("Cosine", "cosine", "exploration"),
    "buffer": Example("Combined", "combined", "buffer"),
    "network": Example("Residual", "residual", "network"),
    "head": Example("MaxDueling", "max-dueling", "network.head"),
    "layer": Example("Normalized", "normalized", "network.layer"),
    "learner": Example("Online", "online", "learner"),
    "optimizer": Example("Adagrad", "adagrad", "learner.optimizer"),
    "sync": Example("Annealed", "annealed", "learner.target_sync"),
}


def write_plugin(name: str, slots: Sequence[str], folder: Path) -> list[Path]:
    """Write the plugin `name` into `folder`, which must be new or empty, and return its files."""
    if len(name) > _MAX_NAME or not _NAME.fullmatch(name) or name in _RESERVED:
        raise SpecError(
            f"{name[:60]!r} cannot name a plugin. Use up to {_MAX_NAME} lower-case letters and digits, with "
            f"single - or _ between them and a letter first, such as 'my-rule'; not {' or '.join(_RESERVED)}"
        )
    for slot in slots:
        if slot not in EXAMPLES:
            raise SpecError(f"unknown slot {slot!r}. Choose from: {', '.join(EXAMPLES)}")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise SpecError(f"{folder} already exists, and nothing was changed. Choose a new or empty folder")
    files = {folder / path: text for path, text in _render(name, sorted(set(slots))).items()}
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    return list(files)


def _render(name: str, slots: list[str]) -> dict[str, str]:
    package, examples = f"rlkit_{name.replace('-', '_')}", {slot: EXAMPLES[slot] for slot in slots}
    kinds = {slot: f"{name}.{example.kind}" for slot, example in examples.items()}
    words = {
        "name": name,
        "package": package,
        "imports": "\n".join(f"from .{slot} import {example.spec}" for slot, example in examples.items()),
        "parts": ", ".join(example.spec for example in examples.values()),
        "presets": "\n".join(
            f'    "{kinds[slot]}": {_fields(example.place, kinds[slot])},'
            for slot, example in examples.items()
        ),
        "table": "\n".join(
            f"| `{kinds[slot]}` | `{example.place}` | `{package}/{slot}.py` |"
            for slot, example in examples.items()
        ),
        "preset": kinds[slots[0]],
    }
    sources = {
        "pyproject.toml": "pyproject.toml.in",
        "README.md": "README.md.in",
        f"{package}/__init__.py": "hook.py.in",
        f"tests/test_{package}.py": "tests.py.in",
    }
    files = {path: Template(_read(source)).substitute(words) for path, source in sources.items()}
    for slot in slots:
        files[f"{package}/{slot}.py"] = _read(f"parts/{slot}.py").replace('"example.', f'"{name}.')
    return files


def _read(template: str) -> str:
    return (_TEMPLATES / template).read_text(encoding="utf-8")


def _fields(place: str, kind: str) -> str:
    """The source of a dict that puts `kind` at a dotted path."""
    source = f'"{kind}"'
    for field in reversed(place.split(".")):
        source = f'{{"{field}": {source}}}'
    return source
