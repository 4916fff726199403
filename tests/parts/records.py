"""Hand-made layouts, transitions and batches."""

import numpy as np
import torch

from rlkit.parts import Batch, Context, Layout, Leaf, Objective, Scalar, Transition


def vector_context(size=1, n_actions=2, masked=False, **facts):
    leaf = Leaf((size,), "float32", np.array(-np.inf), np.array(np.inf))
    return Context(Layout({"": leaf}, n_actions, masked), **facts)


def transition(obs, next_obs, reward, first=False, terminated=False, truncated=False, live=True, **others):
    """One row for each row of `obs`; a scalar serves every row."""
    obs, next_obs = torch.as_tensor(obs), torch.as_tensor(next_obs)

    def rows(value, dtype=torch.bool):
        return torch.as_tensor(value, dtype=dtype).expand(len(obs))

    legal = torch.ones(len(obs), 2, dtype=torch.bool)
    return Transition(
        obs=obs,
        mask=others.get("mask", legal),
        first=rows(first),
        action=rows(others.get("action", 0), torch.int64),
        reward=rows(reward, torch.float32),
        next_obs=next_obs,
        next_mask=others.get("next_mask", legal),
        next_action=rows(others.get("next_action", 0), torch.int64),
        terminated=rows(terminated),
        truncated=rows(truncated),
        live=rows(live),
    )


def backed_up(rule, policy, *, online, target, reward=0.0, discount=1.0, mask=None, next_action=0, level=0.0):
    """The scalar target of one transition whose next Q-values are given."""
    legal = torch.tensor([mask or [True] * len(online)], dtype=torch.bool)
    batch = Batch(
        obs=torch.zeros(1, 1),
        mask=torch.ones_like(legal),
        action=torch.tensor([0]),
        reward=torch.tensor([reward]),
        discount=torch.tensor([discount]),
        next_obs=torch.zeros(1, 1),
        next_mask=legal,
        next_action=torch.tensor([next_action]),
        weight=torch.ones(1),
        slots=torch.tensor([0]),
    )
    networks = [lambda _, q=q: torch.tensor([q], dtype=torch.float32)[..., None] for q in (online, target)]
    return Objective(rule, Scalar(), policy, torch.tensor(level)).target(batch, *networks).mean().item()
