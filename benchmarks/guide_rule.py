"""How fast the rule of docs/write-a-plugin.md trains, as a share of the built-in Double rule's speed.

The two run the same forward passes. Their agents take turns, so that a busy machine slows both.
"""

import argparse
import re
import statistics
import time
from pathlib import Path
from typing import Any

import torch

import rlkit

GUIDE = Path(__file__).parents[1] / "docs" / "write-a-plugin.md"
GOAL = 0.9


def guide_rule() -> Any:
    names: dict[str, Any] = {"__name__": "rlkit_cautious"}
    exec(re.findall(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)[0], names)
    return names["Cautious"]()


def speed(agent: rlkit.Agent, steps: int) -> float:
    """Steps for each second of CPU time."""
    start = time.process_time()
    agent.learn(steps)
    return steps / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--presets", nargs="+", default=["default", "double-dqn"])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=3000, help="for each agent in each round")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for preset in options.presets:
        specs = [rlkit.preset(preset).replace(target=rule) for rule in (guide_rule(), "double")]
        # The first steps compile, and gather a replay with no updates.
        agents = [rlkit.Agent(options.env, spec, seed=0, backend="numba").learn(3000) for spec in specs]
        rounds = [[speed(agent, options.steps) for agent in agents] for _ in range(options.rounds)]
        guide, built_in = map(statistics.median, zip(*rounds, strict=True))
        ratios = [ours / theirs for ours, theirs in rounds]
        ratio = statistics.median(ratios)
        print(
            f"{preset}: the guide's rule {guide:,.0f} steps/s, double {built_in:,.0f} steps/s; median ratio "
            f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}); goal {GOAL} "
            + ("met" if ratio >= GOAL else "missed")
        )


if __name__ == "__main__":
    main()
