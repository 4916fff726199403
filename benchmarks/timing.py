"""How every benchmark states a comparison."""

from collections.abc import Sequence
from statistics import median


def ratio(ours: Sequence[float], theirs: Sequence[float], digits: int = 1) -> str:
    """The median of the rounds' ratios, with the lowest and highest."""
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    return f"{median(ratios):.{digits}f}x [{min(ratios):.{digits}f}, {max(ratios):.{digits}f}]"
