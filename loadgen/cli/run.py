"""`loadgen run [URL | plan.yaml] [options]`: Locust, headless, with our locustfile."""

from loadgen.engine.launch import launch


def main(argv: list[str]) -> int:
    return launch("run", argv)
