"""One library on so many cores. For each work named on stdin, it prints one round's steps a second."""

import math
import os
import sys
import time

from benchmarks.speed.contenders import CONTENDERS, Train
from benchmarks.speed.works import LEARNING_STARTS, work_named
from benchmarks.timing import quieten


def speed(train: Train, steps: int) -> float:
    start = time.perf_counter()
    train(steps)
    return steps / (time.perf_counter() - start)


def main(contender: str, seconds: float) -> None:
    quieten()
    report, sys.stdout = sys.stdout, sys.stderr
    current = None
    for name in map(str.strip, sys.stdin):
        unit = math.lcm(work_named(name).train_every, 8)
        if name != current:
            current, train = name, CONTENDERS[contender](work_named(name))
            train(LEARNING_STARTS + unit)  # Past the first update, and so past any compiling.
            rate = speed(train, unit)
        rate = speed(train, unit * math.ceil(rate * seconds / unit))
        print(rate, file=report, flush=True)


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(os.environ["OMP_NUM_THREADS"])])
    main(sys.argv[1], float(sys.argv[2]))
