"""The locustfile behind `loadgen run`."""

from loadgen.locust_plugin.api import PlanUser

__all__ = ["PlanUser"]
