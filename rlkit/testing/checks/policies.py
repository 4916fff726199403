"""The promises of a policy."""

import gymnasium
import torch
from hypothesis import strategies as st
from torch import Tensor

from rlkit.core.backup import hide_illegal
from rlkit.testing import strategies
from rlkit.testing.promises import Promises, require, require_close, require_shape
from rlkit.testing.subject import Subject, same_draws

promise = Promises("policy")
Choice = tuple[list[float], list[bool]]
# A policy that draws is judged by its mean over this many rows, to within five standard errors.
_REPEATS, _SAMPLING_ERROR = 2500, 0.07


def _choices(count: int) -> st.SearchStrategy[list[Choice]]:
    """Pairs of Q-values and a mask."""
    return st.sampled_from([2, 3, 4, 1]).flatmap(
        lambda n: st.lists(
            st.tuples(strategies.q_values(n), strategies.masks(n)), min_size=count, max_size=count
        )
    )


_choice = _choices(1).map(lambda choices: choices[0])


def _act(subject: Subject, choices: list[Choice], level: float, repeats: int = 1) -> tuple[Tensor, bool]:
    """The probabilities, and whether the policy drew random numbers."""
    q, mask = (torch.tensor(column).repeat(repeats, 1) for column in zip(*choices, strict=True))
    context = subject.context(strategies.layout_of(gymnasium.spaces.Discrete(1), q.shape[1]))
    policy = context.build("policy", subject.part)
    with same_draws(context) as drew:
        probabilities = policy.probabilities(hide_illegal(q, mask), mask, torch.tensor(level))
    require_shape("the result", probabilities, *q.shape)
    return probabilities.float(), bool(drew)


def _usual(subject: Subject, choice: Choice, level: float) -> tuple[Tensor, float]:
    """The mean probabilities `[A]`, and how far off they may be."""
    probabilities, drew = _act(subject, [choice], level)
    if not drew:
        return probabilities[0], 1e-4
    return _act(subject, [choice], level, _REPEATS)[0].mean(0), _SAMPLING_ERROR


@promise(q_and_masks=_choices(2), level=strategies.levels())
def probabilities_sum_to_one(subject: Subject, q_and_masks: list[Choice], level: float) -> None:
    """Each row is a distribution, also at level zero and for large values."""
    for tried in (level, 0.0):
        probabilities, _ = _act(subject, q_and_masks, tried)
        valid = (probabilities >= 0).all(-1) & ((probabilities.sum(-1) - 1).abs() < 1e-4)
        require(valid, f"at level {tried} the probabilities are {{}}", probabilities)


@promise(q_and_mask=_choice, level=strategies.levels())
def masked_actions_never_matter(subject: Subject, q_and_mask: Choice, level: float) -> None:
    """An illegal action has probability zero, and one more of them changes nothing."""
    q, mask = q_and_mask
    plain, tolerance = _usual(subject, q_and_mask, level)
    padded, _ = _usual(subject, ([*q, 50.0], [*mask, False]), level)
    require(padded[~torch.tensor([*mask, False])] == 0, "with one more illegal action, it gives {}", padded)
    require_close(plain, padded[:-1], "it gives {}, but {} with one more illegal action", tolerance)


@promise(q_and_mask=_choice, level=strategies.levels())
def ties_share_equally(subject: Subject, q_and_mask: Choice, level: float) -> None:
    """When all values are equal, as in a new table, every legal action is equally likely, in every env."""
    q, mask = q_and_mask
    probabilities, tolerance = _usual(subject, (q[:1] * len(q), mask), level)
    require_close(probabilities, torch.tensor(mask) / sum(mask), "equal values give {}, not {}", tolerance)


@promise(q_and_mask=_choice, level=strategies.levels())
def better_actions_are_no_less_likely(subject: Subject, q_and_mask: Choice, level: float) -> None:
    """No action is more likely than one with a higher value."""
    probabilities, tolerance = _usual(subject, q_and_mask, level)
    q = hide_illegal(*map(torch.tensor, q_and_mask))
    wrong = (q[:, None] > q) & (probabilities[:, None] < probabilities - 2 * tolerance)
    require(~wrong, "the probabilities are {}", probabilities)


@promise(q_and_mask=_choice)
def a_higher_level_explores_more(subject: Subject, q_and_mask: Choice) -> None:
    """The best actions are no more likely at a high level than at a low one."""
    q = hide_illegal(*map(torch.tensor, q_and_mask))
    (low, tolerance), (high, _) = (_usual(subject, q_and_mask, level) for level in (0.1, 0.9))
    low, high = low[q == q.max()].sum(), high[q == q.max()].sum()
    require(high <= low + 2 * tolerance, "the best actions get {} at level 0.1, and {} at 0.9", low, high)


@promise(q_and_masks=_choices(3), level=strategies.levels())
def rows_are_independent(subject: Subject, q_and_masks: list[Choice], level: float) -> None:
    """A row's probabilities do not depend on the other rows."""
    first, second = (_act(subject, [q_and_masks[0], other], level)[0][0] for other in q_and_masks[1:])
    require_close(first, second, "the first row gets {} beside the second, but {} beside the third")
