"""What the figures of docs/results.md share."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import stats

from rlkit.experiments.figures import drawing

IMAGES = Path(__file__).parents[2] / "docs" / "images"


@contextmanager
def picture(name, title, width, height):
    """A titled figure, saved in docs/images with a palette, which makes the file a third of the size."""
    path = IMAGES / name
    with drawing(path, width, height) as figure:
        figure.suptitle(title, x=0.016, ha="left", fontsize=13, fontweight="bold")
        yield figure
    Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        path, optimize=True
    )
    print("Wrote", path)


def mean_and_margin(samples):
    """Over the first axis: the mean, and half the width of its 95% interval."""
    samples = np.asarray(samples, dtype=float)
    return samples.mean(0), stats.sem(samples) * stats.t.isf(0.025, len(samples) - 1)


def draw_mean(axes, x, samples, pen):
    mean, margin = mean_and_margin(samples)
    axes.plot(x, mean, lw=2, **pen)
    axes.fill_between(x, mean - margin, mean + margin, color=pen["color"], alpha=0.16, lw=0)


def say(label, samples, book, unit=""):
    mean, margin = mean_and_margin(samples)
    print(f"{label}: {mean:.1f}{unit} +- {margin:.1f} (the book: {book}{unit})")
