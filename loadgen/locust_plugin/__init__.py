"""The only code that imports Locust: its options, users and runners, adapted to the coordinator and the worker."""

# Locust patches the standard library for gevent, which must come before anything imports `ssl`.
import locust  # noqa: F401
