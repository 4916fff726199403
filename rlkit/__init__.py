"""Value-based reinforcement learning on Gymnasium."""
