"""The workload's part of preflight: finding its mistakes, and trying each entry before any load."""
