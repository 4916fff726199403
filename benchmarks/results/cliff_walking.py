"""Sutton and Barto's example 6.6: SARSA earns more while it explores, and Q-learning finds the shorter path.

python benchmarks/results/cliff_walking.py [--runs 150]
"""

import argparse
from collections import Counter

import gymnasium
import numpy as np
from matplotlib.patches import Rectangle
from picture import draw_mean, picture, say

import rlkit
from rlkit.runs.curve import pen_of

ENV, EPISODES, SMOOTHING = "CliffWalking-v1", 500, 10
SETTINGS = {"gamma": 1, "exploration": 0.1, "learner.learning_rate": 0.5}
METHODS = {"SARSA": ("sarsa", -26), "Q-learning": ("q-learning", -50)}
ROWS, COLUMNS, LONGEST_PATH = 4, 12, 48


class Returns(rlkit.Callback):
    def __init__(self):
        self.seen = []

    def on_episode(self, agent, episode):
        self.seen.append(episode.total_reward)


def greedy_path(agent):
    """The states from the start to the goal, or None if the greedy agent goes round in circles."""
    env, actions = gymnasium.make(ENV), agent.predict(np.arange(ROWS * COLUMNS))[0]
    path = [env.reset(seed=0)[0]]
    while len(path) <= LONGEST_PATH:
        state, _, arrived, *_ = env.step(actions[path[-1]])
        path.append(state)
        if arrived:
            return tuple(path)
    return None


def train(preset, runs):
    spec, returns, paths = rlkit.preset(preset).replace(**SETTINGS), [], []
    for seed in range(runs):
        record = Returns()
        agent = rlkit.Agent(ENV, spec, seed=seed, backend="numba").learn(episodes=EPISODES, callback=record)
        returns.append(record.seen)
        paths.append(greedy_path(agent))
    return np.array(returns), paths


def draw_paths(axes, name, paths, pen):
    """Each cell is shaded by the share of the paths that cross it. The line is the commonest path."""
    shares = np.bincount(np.concatenate(paths), minlength=ROWS * COLUMNS) / len(paths)
    for (row, column), share in np.ndenumerate(shares.reshape(ROWS, COLUMNS)):
        corner = column - 0.5, row - 0.5
        axes.add_patch(Rectangle(corner, 1, 1, facecolor="#f3f4f6", edgecolor="white"))
        axes.add_patch(Rectangle(corner, 1, 1, facecolor=(pen["color"], 0.3 * share), edgecolor="white"))
    axes.add_patch(Rectangle((0.5, 2.5), COLUMNS - 2, 1, facecolor="#374151", edgecolor="white"))
    axes.text(5.5, 3, "The cliff: \N{MINUS SIGN}100", color="white", ha="center", va="center")
    ((path, _),) = Counter(paths).most_common(1)
    rows, columns = np.divmod(path, COLUMNS)
    axes.plot(columns, rows, lw=2.5, **pen)
    axes.plot(columns[0], rows[0], "o", columns[-1], rows[-1], "v", ms=8, color=pen["color"])
    axes.set(xlim=(-0.5, COLUMNS - 0.5), ylim=(ROWS - 0.5, -0.5), aspect="equal")
    axes.set_title(f"{name}'s commonest greedy path: {len(path) - 1} steps")
    axes.set_axis_off()


def main(runs):
    with picture("cliff-walking.png", "Cliff walking: the safe path and the short one", 10, 4.2) as figure:
        panels = figure.subplot_mosaic([["curves", name] for name in METHODS], width_ratios=(1.25, 1))
        curves = panels["curves"]
        for index, (name, (preset, book)) in enumerate(METHODS.items()):
            returns, paths = train(preset, runs)
            say(f"{name}, return in the last 100 episodes", returns[:, -100:].mean(1), book)
            print("  greedy returns:", dict(Counter(path and 1 - len(path) for path in paths).most_common()))

            pen, blocks = pen_of(index), returns.reshape(runs, -1, SMOOTHING).mean(2)
            draw_mean(curves, np.arange(SMOOTHING / 2, EPISODES, SMOOTHING), blocks, pen)
            curves.text(EPISODES, (-18, -62)[index], name, color=pen["color"], ha="right", weight="bold")
            draw_paths(panels[name], name, list(filter(None, paths)), pen)
        curves.set(xlim=(0, EPISODES), ylim=(-100, -10), xlabel="Episode")
        curves.set_title(f"Return while learning (mean of {runs} runs, 95% band)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=150)
    main(parser.parse_args().runs)
