"""Drives a strategy over the workers, and writes the results."""
