"""The locustfile behind `loadgen run`."""

from loadgen.engine.api import PlanUser

__all__ = ["PlanUser"]
