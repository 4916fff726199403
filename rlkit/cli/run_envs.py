"""The env that a run trains on and the one that it is scored on, from the options and the run's files."""

from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

from rlkit.cli import loading, options
from rlkit.core.errors import SpecError

if TYPE_CHECKING:
    from rlkit.agent.agent import Agent
    from rlkit.envs import Recipe
    from rlkit.runs.plan import Plan


class RunEnvs(NamedTuple):
    own: "Recipe"
    other: "Recipe | None"
    """The id and the arguments that were given for evaluations, if any were."""
    record: dict[str, Any]
    """The fields of the `Plan` that they set."""

    @property
    def held_out(self) -> "Recipe":
        from rlkit.envs.recipe import choose_env

        recipe: Recipe = choose_env(self.own, self.other.env, self.other.kwargs) if self.other else self.own
        return recipe

    def require_fit(self, agent: "Agent") -> None:
        """Now, because the first evaluation may come only after hours."""
        from rlkit.envs import open_envs

        if self.other:
            with closing(open_envs(self.held_out, seed=0, spaces=agent.spaces, for_evaluation=True)):
                pass

    def naming(self) -> list[str]:
        """The words that a resume needs."""
        own = loading.naming(self.own, None)
        is_covered = self.other is None or (self.own.env in own and _vouches(self.own.env, self.other.env))
        return own if self.other is None or is_covered else [*own, *loading.naming(self.other, "--eval-env")]


class TypedEnvs(NamedTuple):
    env: str | None
    arguments: list[str]
    wrappers: list[str] | None
    eval_env: str | None
    eval_arguments: list[str]

    def for_new_run(self) -> RunEnvs:
        from rlkit.envs.recipe import choose_env

        own = choose_env(None, self.env, options.parse_arguments(self.arguments), self.wrappers)
        record = {"env": self.env, "env_args": self.arguments, "wrappers": self.wrappers or []}
        if not (self.eval_env or self.eval_arguments):
            return RunEnvs(own, None, record)
        other = choose_env(None, self.eval_env or self.env, _parsed(self.eval_arguments))
        return RunEnvs(own, other, {**record, "eval_env": other.env, "eval_env_args": self.eval_arguments})

    def for_resume(self, agent: "Agent", plan: "Plan", command_with: Callable[..., str]) -> RunEnvs:
        from rlkit.envs.recipe import Recipe, choose_env

        saved = agent.training.recipe
        with loading.offering(command_with, self.env, None):
            own = choose_env(saved, self.env, options.parse_arguments(self.arguments), self.wrappers)
        if saved and not own.makes_the_same_as(saved):
            raise SpecError(f"a run keeps its env: this one is on {str(saved)!r}, not {str(own)!r}")
        if not (plan.eval_env or self.eval_env or self.eval_arguments):
            return RunEnvs(own, None, {"env": own.env})
        before = plan.eval_env or own.env
        named = self.eval_env or (before if _vouches(self.env, before) else None)
        with loading.offering(command_with, self.eval_env, "--eval-env"):
            recorded = Recipe.from_json({"id": before, "kwargs": _parsed(plan.eval_env_args)})
            other = choose_env(recorded, named, _parsed(self.eval_arguments))
        kept = [word for word in plan.eval_env_args if word.partition("=")[0].strip() in other.kwargs]
        words = [*(word for word in kept if word not in self.eval_arguments), *self.eval_arguments]
        return RunEnvs(own, other, {"env": own.env, "eval_env": other.env, "eval_env_args": words})


def _parsed(eval_arguments: list[str]) -> dict[str, Any]:
    return options.parse_arguments(eval_arguments, "--eval-env-arg")


def _vouches(typed: Any, other: Any) -> bool:
    """Whether naming one env names the other too: it is the same, or comes from the same module."""
    return typed is not None and (
        typed == other or typed.rpartition(":")[0] == other.rpartition(":")[0] != ""
    )
