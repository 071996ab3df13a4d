"""What a locustfile's McpUser classes say about the run: its target, and which of them share the users."""

from locust import User
from locust.env import Environment

from loadgen.errors import CannotStart
from loadgen.locust_plugin.users.user import McpUser
from loadgen.plan.options.retargeting import same_url

CLASS_WEIGHTS = "mcp_user_classes"
"""The master's message to a worker that has said hello. As in Locust, the master's classes and weights decide."""

type ClassWeights = dict[str, tuple[float, int]]
"""Each class's weight and fixed count, by its name."""


def mcp_classes(classes: list[type[User]]) -> list[type[McpUser]]:
    return [each for each in classes if issubclass(each, McpUser)]


def class_with_host(classes: list[type[User]]) -> type[McpUser] | None:
    """Raises CannotStart if two have different hosts."""
    if not (with_host := [each for each in mcp_classes(classes) if each.host]):
        return None
    first, *others = with_host
    for other in others:
        if not same_url(first.host, other.host):
            raise CannotStart(
                f"Two targets are named, by {first.__name__}.host and {other.__name__}.host, and a run has one. "
                "Name one class on the command line, or give -H URL."
            )
    return first


def class_weights(classes: list[type[User]]) -> ClassWeights:
    return {each.__name__: (each.weight, each.fixed_count) for each in mcp_classes(classes)}


def apply_class_weights(weights: ClassWeights, environment: Environment, available: list[type[User]]) -> None:
    chosen = [each for each in available if each.__name__ in weights]
    for each in chosen:
        each.weight, each.fixed_count = weights[each.__name__]
    environment.user_classes[:] = [each for each in available if each in chosen or not issubclass(each, McpUser)]
