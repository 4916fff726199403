"""A Stable-Baselines3 archive as a plain agent, for the commands that take a saved one."""

from contextlib import closing
from pathlib import Path

from rlkit.agent.agent import Agent
from rlkit.checkpoint.contents import blaming
from rlkit.envs import Recipe, open_envs
from rlkit.sb3.dqn import timed_agent_for
from rlkit.sb3.files import read_saved


def import_agent(path: Path, env: Recipe | None, device: str, backend: str) -> Agent:
    """It takes images as `env` gives them; with no `env`, as the archive has them, with channels first."""
    saved, spaces = read_saved(path), None
    if env is not None:
        with closing(open_envs(env, seed=0, for_evaluation=True)) as envs:
            spaces = envs.spaces
    with blaming(path):
        return timed_agent_for(saved, {"backend": backend}, device, spaces=spaces).agent
