"""Bringing an env back to where it stood, without taking liberties with it."""
