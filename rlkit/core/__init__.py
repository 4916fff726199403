"""Data types, protocols and the TD formulas. Imports nothing else of rlkit."""
