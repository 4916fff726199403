"""Replay buffers, and the storage under them."""
