"""`loadgen run [URL | plan.yaml] [tasks.py] [options]`: Locust, headless, with our locustfile unless given another."""

from loadgen.locust_plugin.launch import launch

# isort: split
from loadgen.coordinator.plan_job import PlanJob


def main(argv: list[str]) -> int:
    return launch("run", argv, PlanJob)
