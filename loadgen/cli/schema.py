"""`loadgen schema`: print the JSON Schema of a plan."""

import argparse
import json

from loadgen.errors import ExitCode
from loadgen.plan.schema import plan_schema


def main(argv: list[str]) -> int:
    argparse.ArgumentParser(
        prog="loadgen schema", description="Print the JSON Schema of a plan, for an editor to check and complete it."
    ).parse_args(argv)
    print(json.dumps(plan_schema(), indent=2))
    return ExitCode.OK
