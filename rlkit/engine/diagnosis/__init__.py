"""What a run shows of itself, and the signs that it has gone wrong."""
