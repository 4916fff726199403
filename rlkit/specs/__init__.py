"""Specs, their slots, the plugin hook and the registry."""
