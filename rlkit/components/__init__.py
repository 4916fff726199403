"""The built-in parts, one file for each slot."""
