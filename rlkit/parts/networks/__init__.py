"""Q-networks and tables."""
