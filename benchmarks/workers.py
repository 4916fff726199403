"""How much faster `rlkit.compare` is with several workers than with one. Run it on an idle machine.

python benchmarks/workers.py [--workers 2] [--seeds 12] [--steps 50000]

Each time is that of the whole call: starting the workers, the runs, the statistics and the files.
"""

import argparse
import tempfile
import time

import numpy as np

import rlkit


def timed(workers, seeds, steps):
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        result = rlkit.compare(
            "default", "CartPole-v1", steps=steps, seeds=seeds, workers=workers, out=out, progress_bar=False
        )
        return time.perf_counter() - start, result.curves("default")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--steps", type=int, default=50_000)
    options = parser.parse_args()

    timed(0, 1, 2_000)  # Fills the compile cache, which the first timing would otherwise pay for.
    alone, expected = timed(1, options.seeds, options.steps)
    print(f"1 worker: {alone:.1f} s", flush=True)
    together, curves = timed(options.workers, options.seeds, options.steps)
    print(f"{options.workers} workers: {together:.1f} s, {alone / together:.2f}x")
    print("Identical results:", np.array_equal(curves, expected))
