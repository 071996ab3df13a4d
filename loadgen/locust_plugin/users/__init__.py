"""Locust's users, and what they mean for a run."""
