"""What a checkpoint holds."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Self

import torch
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from rlkit.checkpoint.archive import Archive, write_archive
from rlkit.checkpoint.upgrade import upgraded
from rlkit.core.errors import CheckpointError, RlkitError
from rlkit.specs.files import explain
from rlkit.specs.plugins import BUILT_IN, is_installed, load_plugin, owner_name
from rlkit.specs.spec import Spec, parts_of

_Int64 = Annotated[int, Field(ge=0, lt=2**63)]


class Contents(BaseModel):
    """The top of a checkpoint's state tree."""

    model_config = ConfigDict(strict=True, frozen=True)

    versions: dict[str, str]
    """Of rlkit and of each plugin that the spec names, by distribution."""
    spec: dict[str, Any]
    spaces: dict[str, Any]
    env: dict[str, Any] | None
    """The recipe that makes the agent's env, if an id is at the heart of one."""
    n_envs: PositiveInt
    seed: _Int64
    steps: _Int64
    episodes: _Int64
    first_reward: _Int64 | None = 0
    """The steps before the first reward other than zero; None if there has been none."""
    own_encoder: bool
    model: dict[str, Any]
    training: dict[str, Any] | None
    """None in a weights-only file."""
    source: dict[str, Any] | None
    """Where the envs stand, or a loop of the user's own. None wherever `training` is."""
    statistics: list[tuple[str, dict[str, Any]]] = []
    """Of the env's normalising wrappers, where `source` does not hold them."""

    @field_validator("source")
    @classmethod
    def _has_a_place(cls, source: dict[str, Any] | None) -> dict[str, Any] | None:
        if source and not ("place" in source and all(isinstance(part, dict) for part in source.values())):
            raise ValueError("it must hold the envs' place and their state")
        return source

    @model_validator(mode="after")
    def _was_rewarded_in_time(self) -> Self:
        if (self.first_reward or 0) > self.steps:
            raise ValueError("its first reward comes after its last step")
        return self


def versions_for(spec: Spec) -> dict[str, str]:
    names = {BUILT_IN, *(owner_name(part.kind) for part in parts_of(spec))}
    plugins = [load_plugin(name) for name in sorted(names) if is_installed(name)]
    return {plugin.owner: plugin.version for plugin in plugins}


def write_checkpoint(path: str | os.PathLike[str], contents: Contents) -> None:
    write_archive(path, dict(contents))


def read_tree(path: str | os.PathLike[str]) -> Any:
    """The state tree of any of rlkit's files, in today's format."""
    archive = Archive(path)
    with blaming(path):
        return upgraded(archive.tree, archive.version)


def read_checkpoint(path: str | os.PathLike[str]) -> Contents:
    """The verified contents. Their arrays are still on disk."""
    tree = read_tree(path)
    with blaming(path):
        return Contents.model_validate(tree)


@contextmanager
def blaming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name the file in any error that its contents cause."""
    try:
        yield
    except ValidationError as error:
        raise CheckpointError(f"cannot load {path}: {explain(error)}") from None
    except RlkitError as error:
        raise type(error)(f"cannot load {path}: {error}") from None
    except torch.OutOfMemoryError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RuntimeError) as error:
        raise CheckpointError(
            f"cannot load {path}: its state does not fit its spec ({error!r:.300})"
        ) from error
