"""The web UI can start, stop and size a run. Locust's own form would let it overwrite any option."""

from collections.abc import Callable

from flask import Response, jsonify, request
from locust.argument_parser import default_args_dict
from locust.env import Environment
from locust.util.timespan import parse_timespan
from werkzeug.datastructures import ImmutableMultiDict

from loadgen.engine.options import PREFIX
from loadgen.errors import CannotStart

_FORM_FIELDS = ("spawn_rate", "run_time", "host", "profile", "user_classes")


def guard_start_form(environment: Environment, on_start: Callable[[int, int | None], None]) -> None:
    """`on_start` is given the number of users and the run time, and may raise CannotStart."""
    web_ui = environment.web_ui
    assert web_ui
    assert web_ui.app
    locusts_own = default_args_dict().keys() - set(_FORM_FIELDS)

    @web_ui.app.before_request
    def check() -> Response | None:
        if request.method != "POST" or not request.path.endswith("/swarm"):
            return None
        # This runs before Locust's own check of the login.
        accept_if_signed_in: Callable[[], Response | None] = web_ui.auth_required_if_enabled(accept)
        return accept_if_signed_in()

    def accept() -> Response | None:
        form = request.form
        try:
            if forbidden := [key for key in form if key.startswith(PREFIX) or key in locusts_own]:
                raise CannotStart(f"The web UI cannot set {forbidden[0]}. Give it on the command line.")
            if form.get("host") and form["host"] != environment.host:
                raise CannotStart("The web UI cannot change the target. Start Locust with -H URL or a plan.")
            users = int(form.get("user_count", ""))
            if users < 1 or not 0 < float(form.get("spawn_rate", "")) < float("inf"):
                raise CannotStart("The number of users and the ramp-up must be above 0.")
            on_start(users, parse_timespan(form["run_time"]) if form.get("run_time") else None)
        except (CannotStart, ValueError) as error:
            return jsonify({"success": False, "message": str(error), "host": environment.host})
        # The run time is scored time, which the conductor keeps. Locust's timer would cut it short.
        request.form = ImmutableMultiDict(
            pair for pair in form.items(multi=True) if pair[0] not in ("run_time", "host")
        )
        return None
