"""The web UI can start, stop and size a run. Locust's own form would let it overwrite any option."""

from collections.abc import Callable
from typing import cast

from flask import Response, jsonify, make_response, request
from locust import User
from locust.argument_parser import default_args_dict
from locust.env import Environment
from locust.util.timespan import parse_timespan
from werkzeug.datastructures import ImmutableMultiDict

from loadgen.errors import CannotStart
from loadgen.locust_plugin.users.user import McpUser
from loadgen.plan.options import PREFIX

_FIXED_TARGET = "The web UI cannot change the target. Start Locust with -H URL or a plan."
_FORM_FIELDS = ("spawn_rate", "run_time", "host", "profile", "user_classes")


def guard_start_form(
    environment: Environment, url: str | None, on_start: Callable[[int, int | None, list[type[User]]], None]
) -> None:
    """`on_start` is given the number of users, the run time and the user classes, and may raise CannotStart."""
    web_ui = environment.web_ui
    assert web_ui
    assert web_ui.app
    # Locust annotates these classes as instances.
    available = cast("dict[str, type[User]]", environment.available_user_classes)
    locusts_own = default_args_dict().keys() - set(_FORM_FIELDS)

    @web_ui.app.before_request
    def check() -> Response | None:
        guard = {"swarm": accept, "user": accept_class}.get(request.path.rpartition("/")[2])
        if request.method != "POST" or not guard:
            return None
        # This runs before Locust's own check of the login.
        accept_if_signed_in: Callable[[], Response | None] = web_ui.auth_required_if_enabled(guard)
        return accept_if_signed_in()

    def is_another_target(host: object) -> bool:
        return bool(host) and host not in (environment.host, url)

    def chosen_classes() -> list[type[User]]:
        names = request.form.getlist("user_classes")
        if not web_ui.userclass_picker_is_active:
            return environment.user_classes
        return [each for name, each in available.items() if name in names or not names]

    def accept_class() -> Response | None:
        settings = request.get_json(force=True)
        user = available.get(settings.get("user_class_name"), User)
        if issubclass(user, McpUser) and is_another_target(settings.get("host")):
            return make_response(jsonify({"success": False, "message": _FIXED_TARGET}), 400)
        return None

    def accept() -> Response | None:
        form = request.form
        try:
            if forbidden := [key for key in form if key.startswith(PREFIX) or key in locusts_own]:
                raise CannotStart(f"The web UI cannot set {forbidden[0]}. Give it on the command line.")
            if is_another_target(form.get("host")):
                raise CannotStart(_FIXED_TARGET)
            users = int(form.get("user_count", ""))
            if users < 1 or not 0 < float(form.get("spawn_rate", "")) < float("inf"):
                raise CannotStart("The number of users and the ramp-up must be above 0.")
            on_start(users, parse_timespan(form["run_time"]) if form.get("run_time") else None, chosen_classes())
        except (CannotStart, ValueError) as error:
            return jsonify({"success": False, "message": str(error), "host": environment.host})
        # The run time is scored time, which the coordinator keeps. Locust's timer would cut it short.
        request.form = ImmutableMultiDict(
            pair for pair in form.items(multi=True) if pair[0] not in ("run_time", "host")
        )
        return None
