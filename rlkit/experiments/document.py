"""Headings, sentences and tables as plain text, Markdown or CSV. Whatever they hold stays text."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from rlkit.core.files import atomic_write

# `_` within a word, and `.` or `-` within a line, mean nothing in Markdown.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]{}|#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= )")
# Not every renderer honours a backslash before these. The last three would make a link of an address.
_ENTITIES = re.compile(r"[<>&$~@]|:(?=//)|(?<=www)\.")


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Document:
    blocks: Sequence[Heading | Table | str]

    def as_text(self) -> str:
        return "\n\n".join(map(_text_of, self.blocks))

    def as_markdown(self) -> str:
        return "\n\n".join(map(_markdown_of, self.blocks)) + "\n"


def one_line(text: str) -> str:
    """Without line breaks or a terminal's control characters."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def _text_of(block: Heading | Table | str) -> str:
    if isinstance(block, Heading):
        return f"== {one_line(block.text)} =="
    if isinstance(block, str):
        return one_line(block)
    rows = [list(map(one_line, row)) for row in (block.header, *block.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    padded = (
        [cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in rows
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)


def _markdown_of(block: Heading | Table | str) -> str:
    if isinstance(block, Heading):
        return f"## {_escaped(block.text)}"
    if isinstance(block, str):
        return _escaped(block)
    header, *rows = (f"| {' | '.join(map(_escaped, row))} |" for row in (block.header, *block.rows))
    return "\n".join([header, "|---" * len(block.header) + "|", *rows])


def _escaped(text: str) -> str:
    text = one_line(text)
    if re.fullmatch(r"[-\d., to]+", text):
        return text
    return _ENTITIES.sub(lambda found: f"&#{ord(found[0])};", _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text))


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A number that is missing or infinite leaves its cell empty."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in (header, *rows))
    write_text(path, text.getvalue())


def _cell(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return ""
    if isinstance(value, str):
        # A spreadsheet runs a cell that starts like a formula. Some split cells at a semicolon.
        return re.sub(r"(^|; ?)(?=[=+\-@])", r"\1'", one_line(value))
    return value
