"""The `rlkit` command: one module for each subcommand, none of which imports anything heavy at its top."""

from rlkit.cli.app import main

__all__ = ["main"]
