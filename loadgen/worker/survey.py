"""Preflight on its own, with no run to follow."""

from contextlib import closing

from loadgen.messages import Checked
from loadgen.plan.model import Plan
from loadgen.worker.context import WorkerContext
from loadgen.worker.preflight import preflight


def survey(plan: Plan) -> Checked:
    with closing(WorkerContext()) as context:
        checked, session, connector = preflight(context, plan, {}, try_workload=True, lenient=True)
        session.close()
        connector.close()
    return checked
