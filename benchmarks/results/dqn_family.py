"""Four DQNs on CartPole: how well they learn, how steadily, and how far their Q-values are from the truth.

python benchmarks/results/dqn_family.py [--seeds 20] [--workers N] [--out runs/dqn-family]

A run's *setback* is how far its greedy return lies below its own best so far, averaged over its evaluations.
"Double is steadier" means that its setbacks are smaller than those of DQN, and than those of Nature DQN, from
which it differs only in the target. Both are tested, with Holm's correction.
"""

import argparse

import gymnasium
import numpy as np
from picture import picture
from scipy.signal import lfilter

import rlkit
from rlkit.experiments import statistics
from rlkit.experiments.figures import REFERENCE_PEN, count_steps, draw_band
from rlkit.runs.curve import pen_of

ENV, STEPS, POINTS = "CartPole-v1", 50_000, 25
PRESETS = {"DQN": "dqn", "Nature DQN": "nature-dqn", "Double DQN": "double-dqn", "Dueling DQN": "dueling-dqn"}
MEASURED_STEPS, TAIL_STEPS = 500, 1000  # At a gamma of 0.995, what follows the tail is under 1% of a value.


def values(agent):
    """The mean of max Q, and of the discounted return that follows, over the states of two greedy episodes.

    The agent learns values with no time limit, so the episode goes on past the states that are measured.
    """
    env, predicted, true = gymnasium.make(ENV).unwrapped, [], []
    for episode in range(2):
        obs, _ = env.reset(seed=(agent.seed * 2 + episode) * 10**6 + agent.num_timesteps)
        highest, fallen = [], False
        while not fallen and len(highest) < MEASURED_STEPS + TAIL_STEPS:
            q = agent.q_values(obs)
            highest.append(q.max())
            obs, _, fallen, *_ = env.step(int(q.argmax()))
        returns = lfilter([1], [1, -agent.spec.gamma], np.ones(len(highest)))[::-1]  # Each step pays 1.
        predicted.append(np.mean(highest[:MEASURED_STEPS]))
        true.append(returns[:MEASURED_STEPS].mean())
    return {"predicted": np.mean(predicted), "true": np.mean(true)}


def setbacks(study, name):
    curves = study.curves(name)
    return (np.maximum.accumulate(curves, axis=1) - curves).mean(1)


def overestimates(study, name):
    """Predicted minus true, over the second half of each run."""
    gaps = study.curves(name, probe="predicted") - study.curves(name, probe="true")
    return gaps[:, POINTS // 2 :].mean(1)


def report(study):
    print(study)
    for measure in (setbacks, overestimates):
        print(f"\n{measure.__name__.capitalize()}: IQM (95% interval)")
        scores = {name: measure(study, name) for name in PRESETS}
        for name, own in scores.items():
            print("  {}: {:.1f} ({:.1f} to {:.1f})".format(name, *statistics.estimate_iqm(own)))
        rivals, double = ("DQN", "Nature DQN"), scores["Double DQN"]
        adjusted = statistics.holm([statistics.p_value(scores[rival], double) for rival in rivals])
        for rival, p in zip(rivals, adjusted, strict=True):
            chance, low, high = statistics.probability_of_beating(scores[rival], double)
            print(f"  P(Double's is below {rival}'s) = {chance:.2f} ({low:.2f} to {high:.2f}), p = {p:.2g}")


def draw(study):
    title = f"Four DQNs on CartPole (IQM of {len(study.seeds)} seeds, 95% band; thin lines are seeds)"
    with picture("dqn-family.png", title, 10.5, 5.6) as figure:
        rows, marks = figure.subplots(2, len(PRESETS), sharex=True, sharey="row"), study.marks[ENV]
        for index, (name, (returns, worth)) in enumerate(zip(PRESETS, rows.T, strict=True)):
            pen = pen_of(index)
            returns.set_title(name, color=pen["color"], weight="bold", size=11)
            returns.plot(marks, study.curves(name).T, color=pen["color"], alpha=0.1, lw=0.7)
            draw_band(returns, marks, study.curves(name), pen)
            draw_band(worth, marks, study.curves(name, probe="true"), {"color": REFERENCE_PEN["color"]})
            draw_band(worth, marks, study.curves(name, probe="predicted"), pen)
            worth.text(0.97, 0.93, "predicted Q", color=pen["color"], ha="right", transform=worth.transAxes)
            worth.text(
                0.97,
                0.845,
                "true return",
                color=REFERENCE_PEN["color"],
                ha="right",
                transform=worth.transAxes,
            )
            count_steps(worth, STEPS)
        rows[0, 0].set(ylabel="Greedy return", ylim=(0, 515))
        rows[1, 0].set(ylabel="Discounted value", ylim=(0, 780))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", default="runs/dqn-family")
    options = vars(parser.parse_args())
    # Averaging the weights would hide the very unsteadiness that is measured.
    specs = {name: rlkit.preset(preset).replace(average_steps=0) for name, preset in PRESETS.items()}
    study = rlkit.compare(
        specs, ENV, steps=STEPS, points=POINTS, episodes=5, probe=values, backend="numba", **options
    )
    report(study)
    draw(study)
