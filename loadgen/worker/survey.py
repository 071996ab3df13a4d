"""Preflight on its own, with no run to follow."""

import uuid
from contextlib import closing

from loadgen.errors import CannotStart
from loadgen.messages import Checked
from loadgen.plan.model import Plan
from loadgen.worker.context import WorkerContext
from loadgen.worker.preflight import preflight


def survey(plan: Plan) -> Checked:
    with closing(WorkerContext()) as station:
        try:
            checked, keeper, connector = preflight(station, plan, {}, uuid.uuid4().hex, try_workload=True, lenient=True)
        except CannotStart as error:
            raise CannotStart(station.safe_lines(str(error))) from None
        keeper.close()
        connector.close()
    return checked
