"""Other Locust users in the same run, such as an HttpUser. Locust spawns those; the coordinator spawns ours."""

from collections.abc import Callable

from locust import User
from locust.dispatch import UsersDispatcher
from locust.runners import WorkerNode

from loadgen.locust_plugin.users.user import McpUser


def other_classes(classes: list[type[User]]) -> list[type[User]]:
    return [each for each in classes if not issubclass(each, McpUser)]


def count_other_users(classes: list[type[User]], users: int | None) -> int:
    """Their part of -u, by Locust's weights and fixed counts. Without -u, each class has its fixed count, or one."""
    others = other_classes(classes)
    fixed = sum(each.fixed_count for each in others)
    weighted = [each for each in others if not each.fixed_count]
    if users is None or not weighted:
        return fixed + len(weighted)
    to_share = max(0, users - sum(each.fixed_count for each in classes))
    all_weight = sum(each.weight for each in classes if not each.fixed_count)
    return fixed + round(to_share * sum(each.weight for each in weighted) / all_weight)


def dispatcher_of(count: Callable[[], int], await_ours: Callable[[], int]) -> type[UsersDispatcher]:
    """A dispatcher that spawns `count()` of the other users, whatever it is asked for, and leaves ours alone.

    It ends once `await_ours` has given their number, since Locust fires `spawning_complete` at that point.
    """

    class OtherUsersDispatcher(UsersDispatcher):
        def __init__(self, worker_nodes: list[WorkerNode], user_classes: list[type[User]]) -> None:
            self._names = {each.__name__ for each in other_classes(user_classes)}
            self._latest: dict[str, dict[str, int]] = {}
            super().__init__(worker_nodes, other_classes(user_classes) or user_classes)

        def new_dispatch(
            self, target_user_count: int, spawn_rate: float, user_classes: list[type[User]] | None = None
        ) -> None:
            super().new_dispatch(count(), spawn_rate)

        def __next__(self) -> dict[str, dict[str, int]]:
            try:
                self._latest = {
                    worker: {name: users for name, users in by_class.items() if name in self._names}
                    for worker, by_class in super().__next__().items()
                }
            except StopIteration:
                # A master takes the event's `user_count` from the last thing that it was given.
                ours = await_ours()
                for index, by_class in enumerate(self._latest.values()):
                    by_class[McpUser.__name__] = 0 if index else ours
                raise
            return self._latest

    return OtherUsersDispatcher
