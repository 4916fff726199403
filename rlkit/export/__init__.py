"""Trained agents in formats that run without rlkit."""
