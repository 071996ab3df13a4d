"""Tallies that add up across workers and over time, and resource samples."""
