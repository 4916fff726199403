"""Spec files: YAML 1.2, of which JSON is a part."""

import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError, events, nodes
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError

from rlkit.core.errors import SpecError

MAX_BYTES = 64 * 1024
MAX_DEPTH = 32
MAX_VALUES = 10_000
# YAML and JSON allow a tab anywhere but as a block's indent, and ruamel allows it in fewer places.
_HARMLESS_TABS = re.compile(rb"(?<=[!-~]) *\t[ \t]*|^[ \t]+(?=[#{\r]|$)", re.MULTILINE)
_LIKELY_CAUSES = {
    r"\xa0": "type a plain space in place of the no-break space",
    r"(?m)(^|\s)(//|/\*)": "a comment starts with #",
    r"```": "remove the ``` lines",
    r"(?m)^ *[\w.]+:[^\s]": "put a space after each colon",
}


class _Constructor(SafeConstructor):
    """A date stays the text that was typed."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml


def _stream(source: bytes) -> io.BytesIO:
    return io.BytesIO(_HARMLESS_TABS.sub(b" ", source))


@dataclass(frozen=True)
class Document:
    """The mapping in a file, and its source, to point at the line of a mistake."""

    name: str
    source: bytes
    data: dict[str, Any]

    def place(self, path: Sequence[str | int]) -> str:
        """The file, and the line of the deepest key of `path` that it holds."""
        wanted = tuple(".".join(map(str, path)).split("."))
        held = [(key, line) for key, line, _ in self.entries() if key == wanted[: len(key)]]
        return f"{self.name}, line {max(held)[1]}" if held else self.name

    def entries(self) -> Iterator[tuple[tuple[str, ...], int, bool]]:
        """Each key's path with dotted names split, its line, and whether it holds a plain value."""

        def below(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], int, bool]]:
            for key, value in node.value if isinstance(node, nodes.MappingNode) else ():
                inner = (*path, *str(key.value).split("."))
                yield inner, key.start_mark.line + 1, not isinstance(value, nodes.MappingNode)
                yield from below(value, inner)

        return below(_yaml().compose(_stream(self.source)), ())


def read_document(path: str | os.PathLike[str]) -> Document:
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"cannot read {name}: {error.strerror}") from None
    data = parse_yaml(source, name)
    if not source.strip():
        raise SpecError(f"{name} is empty")
    if data is not None and not (isinstance(data, dict) and all(isinstance(key, str) for key in data)):
        raise SpecError(f"{name}: expected lines of `field: value`, with a space after each colon")
    document = Document(name, source, data or {})
    for key, count in Counter(key for key, _, is_value in document.entries() if is_value).items():
        if count > 1:  # Once with dots, and once nested.
            raise SpecError(f'{document.place(key)}: found duplicate key "{".".join(key)}"')
    return document


def parse_yaml(source: bytes, name: str) -> Any:
    """The value of a YAML text, refused if it is past the limits on size, depth or values."""
    if len(source) > MAX_BYTES:
        raise SpecError(f"{name} is larger than the limit of {MAX_BYTES // 1024} KiB")
    try:
        _check_extent(source, name)
        return _yaml().load(_stream(source))
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SpecError(f"{name}{line}: {_describe(error, source)}") from None
    except SpecError:
        raise
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        raise SpecError(f"{name} is not YAML or JSON in UTF-8: {str(error).splitlines()[0]}") from None


def _describe(error: MarkedYAMLError, source: bytes) -> str:
    """The parser's complaint, and the slip that usually lies behind it, which may be lines earlier."""
    problem = str(error.problem).removeprefix("but ")
    if "'\\t'" in problem:
        return f"{problem} (indent with spaces, not tabs)"
    text = source.decode(errors="replace")
    causes = [cause for pattern, cause in _LIKELY_CAUSES.items() if re.search(pattern, text)]
    return f"{problem} ({causes[0]})" if causes and "duplicate key" not in problem else problem


def _check_extent(source: bytes, name: str) -> None:
    """Count on the parser's events, before anything is built. An alias counts as all that it repeats."""
    sizes: dict[str, int] = {}
    opened: list[tuple[str, int]] = []
    count = 0
    for event in _yaml().parse(_stream(source)):
        if isinstance(event, events.AliasEvent):
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, events.ScalarEvent):
            count += 1
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = MAX_VALUES + 1  # An alias inside its own anchor never ends.
            count += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        if len(opened) > MAX_DEPTH:
            raise SpecError(f"{name} is nested deeper than the limit of {MAX_DEPTH} levels")
        if count > MAX_VALUES:
            raise SpecError(f"{name} holds more than the limit of {MAX_VALUES:,} values")


def to_yaml(data: Mapping[str, Any]) -> str:
    yaml, text = _yaml(), io.StringIO()
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.add_representer(
        list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)
    )
    yaml.dump(dict(data), text)
    return text.getvalue()


def explain(error: ValidationError, document: Document | None = None) -> SpecError:
    """A validation error as one short line for each mistake, with its place in `document`."""
    lines = []
    for detail in error.errors():
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "tuple_type":
            message = "Input should be a list in brackets, such as [64, 64]"
        if detail["type"] not in ("value_error", "missing"):
            message = f"{message}, not {str(detail['input'])[:60]!r}"
        path = [*detail["loc"], *re.findall(r"^unknown field '(.*?)'", message)]
        parts = [document and document.place(path), ".".join(map(str, detail["loc"])), message]
        lines.append(": ".join(filter(None, parts)))  # type: ignore[arg-type]
    return SpecError("\n".join(lines))
