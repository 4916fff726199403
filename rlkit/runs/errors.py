"""What goes wrong with a run's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlkit.core.errors import RlkitError


class RunError(RlkitError):
    """A run folder, or a file made from one, that cannot be read or written."""


class RunExistsError(RunError):
    """A folder already holds a run."""


@contextmanager
def accessing(verb: str, path: Path) -> Iterator[None]:
    """Name the file in an error from the system, which a full disk does not."""
    try:
        yield
    except (FileExistsError, NotADirectoryError) as error:
        raise RunError(f"cannot {verb} {path}: a file is in the place of a folder") from error
    except OSError as error:
        raise RunError(f"cannot {verb} {path}: {error.strerror or error}") from error
