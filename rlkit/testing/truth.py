"""How far an agent's values are from the optimal ones."""

from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from rlkit.agent.agent import Agent
from rlkit.agent.spec import SpecLike
from rlkit.testing.mdp import RandomMDP


@dataclass(frozen=True)
class GroundTruth:
    """An agent's Q against Q*, over the legal actions of every state."""

    error: float
    """The root mean square of `Q - Q*`."""
    worst_error: float
    """The largest `|Q - Q*|`."""
    overestimation: float
    """The mean over states of `max Q - max Q*`."""
    regret: float
    """The mean over states of the Q* that the greedy action gives away."""
    q: np.ndarray = field(repr=False, compare=False)
    """`[S, A]`; NaN for an illegal action, as in `q_star`."""
    q_star: np.ndarray = field(repr=False, compare=False)


def compare_with_truth(agent: Agent, mdp: RandomMDP) -> GroundTruth:
    """Measure an agent that was trained on `mdp`, at its own gamma."""
    q, q_star = np.where(mdp.legal, agent.q_values(mdp.observations), np.nan), mdp.q_star(agent.spec.gamma)
    errors, best = (q - q_star)[mdp.legal], np.nanmax(q_star, axis=1)
    greedy = np.arange(len(q)), np.where(mdp.legal, q, -np.inf).argmax(1)
    return GroundTruth(
        error=float(np.sqrt(np.mean(errors**2))),
        worst_error=float(np.abs(errors).max()),
        overestimation=float(np.mean(q[greedy] - best)),
        regret=float(np.mean(best - q_star[greedy])),
        q=q,
        q_star=q_star,
    )


def ground_truth(
    spec: SpecLike, mdp: RandomMDP | None = None, *, steps: int = 50_000, seed: int = 0, backend: str = "auto"
) -> GroundTruth:
    """Train an agent on `mdp`, by default `RandomMDP(seed=seed)`, and measure it."""
    mdp = RandomMDP(seed=seed) if mdp is None else mdp
    with closing(Agent(mdp, spec, seed=seed, backend=backend)) as agent:
        return compare_with_truth(agent.learn(steps), mdp)
