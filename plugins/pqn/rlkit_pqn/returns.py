"""Peng's Q(lambda) returns (Peng and Williams, 1996)."""

import torch
from torch import Tensor


def lambda_returns(one_step: Tensor, reward: Tensor, discount: Tensor, trust: Tensor) -> Tensor:
    """`G[t] = (1 - trust[t]) * one_step[t] + trust[t] * (reward[t] + discount[t] * G[t + 1])`, all `[T, E]`.

    `trust` is lambda, or zero where the next row is not this one's sequel, as in the last row.
    """
    returns, carry = torch.lerp(one_step, reward, trust), trust * discount
    # Each pass doubles how far every row has looked ahead, so T rows take log T passes.
    for power in range((len(returns) - 1).bit_length()):
        returns = returns + carry * returns.roll(-(2**power), 0)
        carry = carry * carry.roll(-(2**power), 0)
    return returns
