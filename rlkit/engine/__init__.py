"""What acts and learns. It knows tensors and a clock, and nothing of envs or files."""
