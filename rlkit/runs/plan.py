"""What a run was asked to do, beyond what its checkpoint knows."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

_Count = Annotated[int, Field(gt=0, lt=2**63)]


class Plan(BaseModel):
    """The contents of `run.json`. Up to `n_envs` it is a record: resuming takes those from the checkpoint."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    env: str
    env_args: list[str] = []
    wrappers: list[str] = []
    seed: NonNegativeInt
    n_envs: _Count
    steps: _Count | None = None
    episodes: _Count | None = None
    """Totals for the whole run, however often it is resumed."""
    env_workers: NonNegativeInt = 0
    eval_env: str | None = None
    eval_env_args: list[str] = []
    """As they were typed, since JSON would change tuples and keys that are numbers."""
    device: str = "auto"
    backend: str = "auto"
    checkpoint_every: _Count | None = None
    """In steps. By default checkpoints go by the clock."""
    eval_every: _Count | None = None
    stop_at: float | None = None
    tensorboard: bool = False

    @model_validator(mode="after")
    def _has_one_goal(self) -> Self:
        if (self.steps is None) == (self.episodes is None):
            raise ValueError("a run has a total of either steps or episodes")
        return self

    def replace(self, **changes: object) -> Self:
        return self.model_validate({**dict(self), **changes})
