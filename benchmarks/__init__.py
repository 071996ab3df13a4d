"""Measurements that anyone can rerun. Each is a module: `python -m benchmarks.NAME`."""
