"""Comparing and tuning specs over many seeds, on local processes or a Ray cluster."""
