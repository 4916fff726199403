"""Training an agent in a run folder."""

import logging
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from rlkit.agent.agent import Agent
from rlkit.agent.callbacks import Callback, EpisodeRecord
from rlkit.agent.monitors import EvalCallback, StopAtReturn
from rlkit.agent.tensorboard import TensorBoard
from rlkit.envs import Recipe
from rlkit.runs.csv_logs import EPISODES, EVALUATIONS, CsvLog
from rlkit.runs.errors import RunError
from rlkit.runs.folder import RunFolder
from rlkit.runs.plan import Plan
from rlkit.runs.signals import StopOnSignal

CHECKPOINT_SECONDS = 10.0
TRAINING_PER_SAVING = 50
_FLUSH_SECONDS = 1.0
# Not the default of `evaluate`, so that the best agent is not scored on the episodes that chose it.
_SELECTION_SEED = 1_000_003


class Recorder(Callback):
    """Writes the logs and the checkpoints, so that a log never holds less than the checkpoint counts.

    Unless the plan gives an interval in steps, a save is due after 10 seconds, or after 50 times as long as
    the last one took if that is longer.
    """

    def __init__(self, folder: RunFolder, agent: Agent, plan: Plan) -> None:
        self._folder, self._episodes = folder, CsvLog(folder.episodes, EPISODES, agent.num_episodes)
        if (last := self._episodes.last_found) < agent.num_episodes:
            logging.getLogger("rlkit").warning(
                "%s has lost episodes %d to %d.", folder.episodes, last + 1, agent.num_episodes
            )
        self._logs, self._evaluations_logged = [self._episodes], len(agent.training.evaluations)
        if plan.eval_every or folder.evaluations.exists():
            self._logs.append(CsvLog(folder.evaluations, EVALUATIONS, agent.num_timesteps))
        self._by_steps, self.every = plan.checkpoint_every is not None, plan.checkpoint_every or 100
        self.saved_step = agent.num_timesteps
        self._next_save, self._next_flush = time.monotonic() + CHECKPOINT_SECONDS, 0.0

    def on_episode(self, agent: Agent, episode: EpisodeRecord) -> None:
        self._episodes.add(episode[:-1])
        if (now := time.monotonic()) >= self._next_flush:
            self._next_flush = now + _FLUSH_SECONDS
            self._flush(agent, to_disk=False)

    def on_step(self, agent: Agent) -> None:
        if self._by_steps or time.monotonic() >= self._next_save:
            self.save(agent)

    def on_end(self, agent: Agent, failed: bool) -> None:
        if failed:
            with suppress(RunError):  # The first error is the one to report.
                self._flush(agent, to_disk=True)

    def _flush(self, agent: Agent, to_disk: bool) -> None:
        for step, result in agent.training.evaluations[self._evaluations_logged :]:
            returns = result.returns
            self._logs[1].add(
                (step, result.mean, result.std, returns.min(), returns.max(), result.lengths.mean())
            )
            self._evaluations_logged += 1
        for log in self._logs:
            log.flush(to_disk=to_disk)

    def save(self, agent: Agent) -> None:
        if agent.num_timesteps == self.saved_step:
            return
        began = time.monotonic()
        self._flush(agent, to_disk=True)
        agent.save(self._folder.checkpoint)
        self.saved_step, now = agent.num_timesteps, time.monotonic()
        self._next_save = now + max(CHECKPOINT_SECONDS, TRAINING_PER_SAVING * (now - began))


@dataclass(frozen=True)
class Outcome:
    signal: signal.Signals | None
    """What interrupted the run, if anything did."""
    stopped_early: bool
    """Whether it reached the plan's `stop_at` before its total."""
    evaluator: EvalCallback | None


def remaining(plan: Plan, agent: Agent) -> int:
    """The steps or the episodes to the plan's total; negative past it."""
    return plan.episodes - agent.num_episodes if plan.episodes else (plan.steps or 0) - agent.num_timesteps


def train_run(
    folder: RunFolder, agent: Agent, plan: Plan, eval_env: Recipe, callbacks: Iterable[Callback] = ()
) -> Outcome:
    """Train to the plan's total, in a folder that the caller has locked and whose checkpoint is `agent`."""
    with StopOnSignal(
        agent, f"The step did not finish. The last checkpoint is kept in {folder.checkpoint}."
    ) as stopper:
        recorder = Recorder(folder, agent, plan)
        watchers, evaluator = [*callbacks, stopper], None
        if plan.eval_every:
            evaluator = EvalCallback(
                eval_env, every=plan.eval_every, seed=_SELECTION_SEED, path=folder.best, stop_at=plan.stop_at
            )
            watchers.append(evaluator)
        elif plan.stop_at is not None:
            watchers.append(StopAtReturn(plan.stop_at))
        if plan.tensorboard:
            watchers.append(TensorBoard(folder.tensorboard, evaluator=evaluator))
        watchers.append(recorder)  # Last, so that a checkpoint follows all else that its step does.
        left = max(0, remaining(plan, agent))
        loop, _ = agent.training.turn_to_envs()
        loop.aim(None, None)  # `left` already counts a vector step's overshoot of an earlier total.
        folder.write_plan(plan)
        try:
            agent.learn(plan.steps and left, episodes=plan.episodes and left, callback=watchers)
            stopped_early = stopper.received is None and remaining(plan, agent) > 0
            if stopped_early:
                folder.write_plan(plan.replace(steps=agent.num_timesteps, episodes=None, stop_at=None))
            recorder.save(agent)
        except BaseException as error:
            error.add_note(f"The checkpoint of step {recorder.saved_step:,} is kept in {folder.checkpoint}.")
            with suppress(RunError):
                _save_curve(folder, plan)
            raise
        _save_curve(folder, plan)
    return Outcome(stopper.received, stopped_early, evaluator)


def _save_curve(folder: RunFolder, plan: Plan) -> None:
    from rlkit.runs.curve import save_curve

    save_curve({plan.env: folder.read_history()}, folder.curve, plan.env)
