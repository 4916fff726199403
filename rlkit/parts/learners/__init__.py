"""Learners, their optimisers and their target networks."""
