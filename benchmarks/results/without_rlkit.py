"""The two textbook examples as bare loops, over enough runs to give their true values.

python benchmarks/results/without_rlkit.py
"""

import numba
import numpy as np

RUNS = 20_000


@numba.njit
def best(rng, q):
    ties = np.flatnonzero(q == q.max())
    return ties[rng.integers(0, len(ties))]


@numba.njit
def explore(rng, q):
    return rng.integers(0, len(q)) if rng.random() < 0.1 else best(rng, q)


@numba.njit
def cliff_walking(rng, on_policy):
    q, returns = np.zeros((4, 12, 4)), np.zeros(500)
    for episode in range(500):
        y, x = 3, 0
        action = explore(rng, q[y, x])
        while (y, x) != (3, 11):
            dy, dx = ((-1, 0), (0, 1), (1, 0), (0, -1))[action]
            y2, x2, reward = min(max(y + dy, 0), 3), min(max(x + dx, 0), 11), -1
            if y2 == 3 and 0 < x2 < 11:
                x2, reward = 0, -100
            following = explore(rng, q[y2, x2])
            target = reward + (q[y2, x2, following] if on_policy else q[y2, x2].max())
            q[y, x, action] += 0.5 * (target - q[y, x, action])
            returns[episode] += reward
            y, x, action = y2, x2, following if on_policy else explore(rng, q[y2, x2])
    return returns


@numba.njit
def maximisation_bias(rng, tables):
    a, b, lefts = np.zeros((tables, 2)), np.zeros((tables, 10)), np.zeros(300)
    for episode in range(300):
        if explore(rng, a.sum(0)) == 0:
            lefts[episode] = 100
            own = rng.integers(0, tables)
            a[own, 0] += 0.1 * (b[tables - 1 - own, best(rng, b[own])] - a[own, 0])
            action, own = explore(rng, b.sum(0)), rng.integers(0, tables)
            b[own, action] += 0.1 * (rng.normal(-0.1, 1) - b[own, action])
    return lefts


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for name, on_policy in (("SARSA", True), ("Q-learning", False)):
        mean = np.mean([cliff_walking(rng, on_policy)[-100:] for _ in range(RUNS // 10)])
        print(f"Cliff walking, {name}, last 100 episodes: {mean:.1f}")
    for name, tables in (("Q-learning", 1), ("Double Q-learning", 2)):
        blocks = np.mean([maximisation_bias(rng, tables) for _ in range(RUNS)], 0).reshape(-1, 5).mean(1)
        print(f"Maximisation bias, {name}: {blocks.max():.1f}% at the peak, {blocks[-1]:.1f}% at the end")
