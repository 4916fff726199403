"""Times `learn` in rlkit and its peers on the same work, in turns, and prints a Markdown table.

Every library runs on one core and on two, and is credited with the better. A ratio is the median over
the rounds, with the lowest and highest in brackets.
"""

import argparse
import os
import subprocess
import sys
import time
from functools import cache
from statistics import median

from benchmarks.speed.works import WORKS, work_named
from benchmarks.timing import ratio

PEERS = {"sb3": "Stable-Baselines3", "sbx": "SBX", "tianshou": "Tianshou"}
ON_ONE_CORE = ("small", "shallow")
"""The works that rlkit does on one core. The floor of the others is that of two."""
WITH_FLOOR = (
    *ON_ONE_CORE,
    "bursts",
    "lander",
    "lander-512",
    "lander-1024",
    "nature",
    "transformer",
    "lstm",
    "labels",
    "actions",
)
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("works", nargs="*", help=f"default: all of {', '.join(WORKS)}")
parser.add_argument("--peers-python", default=sys.executable, help="a Python that has benchmarks/peers.txt")
parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--seconds", type=float, default=0.4, help="the length of one library's turn")
parser.add_argument("--drawn", type=int, default=0, help="so many works with random sizes")
parser.add_argument("--avx2", action="store_true", help="keep every library from using AVX-512")
options = parser.parse_args()
os.environ |= AVX2 if options.avx2 else {}


@cache
def worker(contender: str, cores: int) -> subprocess.Popen[str]:
    python = options.peers_python if contender in PEERS else sys.executable
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores))
    command = [python, "-m", "benchmarks.speed.worker", contender, str(options.seconds)]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | threads
    )


def turn(contender: str, cores: int, work: str) -> float:
    process = worker(contender, cores)
    time.sleep(0.05)  # For the threads of the one before to stop spinning.
    print(work, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def race(work: str, contenders: list[str]) -> dict[str, list[float]]:
    """Each contender's speed in each round, on its better number of cores."""
    entries = [(name, cores) for name in contenders for cores in (1, 2)]
    if work in ON_ONE_CORE and "floor" in contenders:
        entries.remove(("floor", 2))
    rounds = [{entry: turn(*entry, work) for entry in entries} for _ in range(options.rounds)]
    speeds = {entry: [result[entry] for result in rounds] for entry in entries}
    return {
        name: max((row for (owner, _), row in speeds.items() if owner == name), key=median)
        for name in contenders
    }


print("| Work | rlkit, steps/s |", " | ".join(f"To {PEERS[peer]}" for peer in options.peers), end="")
print(" | `rlkit.sb3` to `Agent` | To the floor |\n" + "|---" * (4 + len(options.peers)) + "|")
for name in [*options.works, *(f"drawn-{seed}" for seed in range(options.drawn))] or WORKS:
    work = work_named(name)
    others = [peer for peer in options.peers if peer in work.peers]
    others += ["rlkit.sb3"] * (work.algorithm == "dqn" and name in WORKS) + ["floor"] * (name in WITH_FLOOR)
    speeds = race(name, ["rlkit", *others])
    ours = speeds["rlkit"]
    cells = [
        work.title,
        f"{float(f'{median(ours):.3g}'):,.0f}",
        *(ratio(ours, speeds[peer]) if peer in speeds else "" for peer in options.peers),
    ]
    cells += [
        ratio(speeds["rlkit.sb3"], ours, 2) if "rlkit.sb3" in speeds else "",
        ratio(ours, speeds["floor"], 2) if "floor" in speeds else "",
    ]
    print("|", " | ".join(cells), "|", flush=True)
