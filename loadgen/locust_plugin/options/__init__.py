"""Locust's own options: where each was given, what it means here, and the ports that they name."""
