"""What an agent needs only to learn: a trainer, and a source to feed it.

Both are made when first needed. Until then, the replay of a loaded agent waits on disk.
"""

import logging
from typing import Any

from rlkit.checkpoint.contents import Contents, blaming
from rlkit.core.errors import EnvError, SpecError
from rlkit.core.state import read_all
from rlkit.core.weights import Flat
from rlkit.engine import Actor, Loop, Trainer, build_trainer, carried_over
from rlkit.envs import Envs, OwnLoop, Recipe, Spaces, StepRecord, open_envs
from rlkit.envs.recipe import choose_env
from rlkit.envs.resuming.statistics import Statistics, statistics_in

log = logging.getLogger("rlkit")


class Training:
    def __init__(self, actor: Actor, spaces: Spaces, n_envs: int, backend: str) -> None:
        self._actor, self.spaces, self.n_envs, self._backend = actor, spaces, n_envs, backend
        self.recipe: Recipe | None = None
        """What makes another env like the agent's, if anything does."""
        self.envs: Envs | None = None
        self.loop: Loop | None = None
        self._record: StepRecord | None = None
        self._own_loop: OwnLoop | None = None
        self._saved: tuple[str, Contents] | None = None
        self.evaluations: list[tuple[int, Any]] = []
        """The step and the `Evaluation` of each one that a callback has made, for those that show them."""
        self.inherited_statistics: Statistics = []
        """From a weights-only file, or from the agent that this is a snapshot of."""

    @property
    def trainer(self) -> Trainer:
        assert self.loop is not None, "it is built with the first source"
        return self.loop.trainer

    def expect(self, path: str, saved: Contents) -> None:
        """Take over the recipe and the training state of a checkpoint, without opening either."""
        self.recipe = Recipe.from_json(saved.env)
        self._saved = None if saved.training is None else (path, saved)
        self.inherited_statistics = read_all(saved.statistics)
        self._actor.networks.listeners.append(self._follow_edit)

    def _follow_edit(self, earlier: Flat | None) -> None:
        if self._saved:
            path, saved = self._saved
            with blaming(path):
                state = carried_over(saved.training or {}, self._actor.network, earlier)
            self._saved = path, saved.model_copy(update={"training": state})

    def open(self, env: Any, workers: int | None = None) -> None:
        """Learn on in a chosen recipe, as many times over as before, or in an env object."""
        is_recipe = isinstance(env, Recipe)
        envs = open_envs(
            env,
            n_envs=self.n_envs if is_recipe else None,
            seed=self._actor.context.seed,
            reseed=False,
            workers=workers,
            spaces=self.spaces,
            record=self._record,
            statistics=self.inherited_statistics,
        )
        try:
            self.attach(envs, env if is_recipe else None)
        except BaseException:
            envs.close()
            raise

    def attach(self, envs: Envs, recipe: Recipe | None) -> None:
        if self.loop is None:
            gains_masks = envs.spaces.layout.masked and not self.spaces.layout.masked
            if self._saved and (gains_masks or envs.n_envs != self.n_envs):
                change = "without masks" if gains_masks else f"with {self.n_envs} envs, not {envs.n_envs}"
                log.warning(
                    "The agent was saved %s, so it keeps its weights but starts a new replay and optimiser.",
                    change,
                )
                self._saved = None
            source = self._saved_source()
            self._build(envs.record, envs.spaces.layout.masked)
            if "envs" in source and recipe and self.recipe and not recipe.makes_the_same_as(self.recipe):
                log.warning("The agent was saved in %s, so %s starts a new episode.", self.recipe, recipe)
            elif "envs" in source:
                envs.load_state_dict(source["envs"], source["place"])
            elif source:
                envs.disturb()
                self._take_up(self._own_loop_at(envs.record, False, source))
        elif envs.gives_masks and not self.spaces.layout.masked:
            raise EnvError(f"{envs.name} gives masks, but this agent began to learn without them")
        self.envs, self.recipe = envs, recipe
        envs.leave()

    def _build(self, record: StepRecord, masked: bool) -> None:
        loop = Loop(build_trainer(self._actor, record.arrays, masked, self._backend))
        if self._saved:
            with blaming(self._saved[0]):
                loop.trainer.load_state_dict(self._saved[1].training or {})
        self.loop, self._record, self._saved = loop, record, None
        self.spaces, self.n_envs = self.spaces.with_masks(masked), record.arrays.n_envs

    def _saved_source(self) -> dict[str, Any]:
        return read_all(self._saved[1].source or {}) if self._saved else {}

    def statistics(self) -> Statistics:
        """Those of the wrappers that normalised what the agent learned from."""
        if self.envs is not None:
            return self.envs.statistics()
        source = (self._saved and self._saved[1].source) or {}
        return read_all(statistics_in(source.get("envs", {}).get("driver"))) or self.inherited_statistics

    def turn_to_envs(self) -> tuple[Loop, Envs]:
        """For `learn`. A loaded agent makes its env now."""
        if self._is_waiting():
            raise SpecError("the agent has acted, and waits for observe. Call that before learn")
        if self.envs is None:
            self.open(choose_env(self.recipe))
        assert self.loop is not None
        assert self.envs is not None
        self._own_loop = None
        return self.loop, self.envs

    def _is_waiting(self) -> bool:
        if self._saved:
            return bool((self._saved[1].source or {}).get("own_loop", {}).get("waiting"))
        return self._own_loop is not None and self._own_loop.is_waiting

    def act(self, obs: Any, masks: Any, episode_start: Any) -> Any:
        own = self._own_loop or self._new_own_loop(masks is not None)
        own.start_step(obs, masks, episode_start)
        if own is not self._own_loop:
            self._take_up(own)
        self._resume()
        try:
            self._act()
        finally:
            self._pause()
        return own.proposal()

    def observe(self, obs: Any, step: tuple[Any, ...], next_obs: Any, masks: Any, live: Any) -> None:
        if self._own_loop is None and self._is_waiting():
            self._take_up(self._new_own_loop(False))
        if (own := self._own_loop) is None or not own.is_waiting:
            raise SpecError("observe reports the step that follows an act. Call act(obs) first")
        self._resume()
        try:
            self._observe(own.end_step(obs, step, next_obs, masks, live), len(own.finished))
        finally:
            if own.finished:
                self.loop.record(own.finished, own.record.last_infos)  # type: ignore[union-attr]
            self._pause()

    def _new_own_loop(self, has_masks: bool) -> OwnLoop:
        """With no replay yet, the first observation decides whether the agent learns with masks."""
        record = self._record or StepRecord(self.spaces, self.n_envs)
        return self._own_loop_at(record, has_masks and not (self.loop or self._saved), self._saved_source())

    def _own_loop_at(self, record: StepRecord, gains_masks: bool, source: dict[str, Any]) -> OwnLoop:
        own = OwnLoop(record, self.spaces.layout.masked or gains_masks)
        if source:
            record.load_state_dict(source["place"])
        if "own_loop" in source:
            own.load_state_dict(source["own_loop"])
        return own

    def _take_up(self, own: OwnLoop) -> None:
        if self.loop is None:
            self._build(own.record, own.masked)
        if self.envs is not None:
            self.envs.disturb()
        self.trainer.prepare()
        self.trainer.follow()
        self._own_loop, self._act, self._observe = own, self.trainer.act, self.trainer.observe
        self._resume, self._pause = self.trainer.resume, self.trainer.pause

    def state(self) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
        """Of the trainer and of its source, whether in memory or still in the file that was loaded."""
        if self._record is None:
            return (self._saved[1].training, self._saved[1].source) if self._saved else (None, None)
        name, source = ("own_loop", self._own_loop) if self._own_loop else ("envs", self.envs)
        assert source is not None
        return self.trainer.state_dict(), {"place": self._record.state_dict(), name: source.state_dict()}
