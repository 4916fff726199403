"""How a return is written for people to read."""


def format_return(value: float) -> str:
    """One decimal, or more for a small number."""
    return f"{value:,.1f}" if abs(value) >= 10 or value == 0 else f"{value:#.3g}"
