"""What the benchmarks' reports share."""

import logging
import warnings
from collections.abc import Sequence
from statistics import median


def ratio(ours: Sequence[float], theirs: Sequence[float], digits: int = 1) -> str:
    """The median of the rounds' ratios, with the lowest and highest."""
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    return f"{median(ratios):.{digits}f}x [{min(ratios):.{digits}f}, {max(ratios):.{digits}f}]"


def quieten() -> None:
    """Timed runs are short on purpose. A fall back to the eager backend is still reported."""
    warnings.simplefilter("ignore")
    logging.getLogger("rlkit").addFilter(lambda record: "too short" not in record.getMessage())
