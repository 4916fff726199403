"""Sutton and Barto's example 6.7: a maximum of noisy estimates lures Q-learning into the worse action.

python benchmarks/results/maximisation_bias.py [--runs 500]
"""

import argparse

import gymnasium
import numpy as np
from picture import draw_mean, picture, say

import rlkit
from rlkit.experiments.figures import REFERENCE_PEN
from rlkit.runs.curve import pen_of

EPISODES, SMOOTHING = 300, 5
SETTINGS = {"gamma": 1, "exploration": 0.1, "learner.learning_rate": 0.1}
METHODS = {"Q-learning": ("q-learning", 95, 13), "Double Q-learning": ("double-q-learning", 52, 7)}
A, B, LEFT = 0, 1, 0


class Casino(gymnasium.Env):
    """From A, right ends the episode with nothing. Left leads to B, whose ten actions pay N(-0.1, 1)."""

    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = A
        return A, {"action_mask": np.arange(10) < 2}

    def step(self, action):
        reward = self.np_random.normal(-0.1, 1) if self.state == B else 0.0
        ended = self.state == B or action != LEFT
        self.state = B
        return B, reward, ended, False, {"action_mask": np.ones(10, bool)}


class Lefts(rlkit.Callback):
    def __init__(self):
        self.seen = []

    def on_episode(self, agent, episode):
        self.seen.append(episode.length == 2)


def percent_left(preset, runs):
    """`[runs, episodes]`."""
    spec, records = rlkit.preset(preset).replace(**SETTINGS), [Lefts() for _ in range(runs)]
    for seed, record in enumerate(records):
        rlkit.Agent(Casino, spec, seed=seed, backend="numba").learn(episodes=EPISODES, callback=record)
    return 100 * np.array([record.seen for record in records])


def main(runs):
    with picture(
        "maximisation-bias.png", "Maximisation bias: a maximum of noise looks like a gain", 8, 4
    ) as figure:
        axes = figure.subplots()
        for index, (name, (preset, book_peak, book_end)) in enumerate(METHODS.items()):
            lefts = percent_left(preset, runs)
            blocks = lefts.reshape(runs, -1, SMOOTHING).mean(2)
            peak = blocks.mean(0).argmax()
            say(f"{name}, at its peak (to episode {(peak + 1) * SMOOTHING})", blocks[:, peak], book_peak, "%")
            say(f"{name}, in the last {SMOOTHING} episodes", blocks[:, -1], book_end, "%")
            draw_mean(axes, np.arange((SMOOTHING + 1) / 2, EPISODES, SMOOTHING), blocks, pen_of(index))
            axes.text(*((92, 63), (37, 27))[index], name, color=pen_of(index)["color"], weight="bold")
        axes.axhline(5, **REFERENCE_PEN)
        axes.text(3, 6.3, "best possible", color=REFERENCE_PEN["color"], size=9)
        axes.set(xlim=(0, EPISODES), ylim=(0, 100), xlabel="Episode")
        axes.set_title(f"Episodes that take the worse action, left (mean of {runs} runs, 95% band)")
        axes.yaxis.set_major_formatter("{x:.0f}%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    main(parser.parse_args().runs)
