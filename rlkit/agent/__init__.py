"""Assembling, training, evaluating and saving agents."""
