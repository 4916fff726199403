"""One driver for each way in which envs are stepped."""
