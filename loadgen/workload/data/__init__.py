"""Rows from data files."""
