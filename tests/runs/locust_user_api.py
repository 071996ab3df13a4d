"""Run as a program, since importing Locust patches the process. Prints Locust's own lists, and our refusals."""

import inspect
import json
import re

import locust
from locust import TaskSet, User, exception, task
from locust.event import Events

from loadgen import McpUser, PlanUser
from loadgen.errors import CannotStart


async def coroutine(user):
    pass


def refusal(base=McpUser, **attributes):
    try:
        type(McpUser)("Odd", (base,), {"work": task(lambda user: None)} | attributes).check_tasks()
    except CannotStart as error:
        return str(error)
    return None


def names(module, wanted):
    return [name for name, each in vars(module).items() if wanted(each) and each.__module__ == module.__name__]


documented_events = re.findall(r'(\w+): EventHook\s+"""(.*?)"""', inspect.getsource(Events), re.DOTALL)
lists = {
    "attributes": [name for name in dir(User(None)) if not name.startswith("_")],
    "wait_functions": names(locust.wait_time, inspect.isfunction),
    "exceptions": names(exception, inspect.isclass),
    "user_events": [name for name, doc in documented_events if re.search(r":param (user_instance|context):", doc)],
    "task_sets": [name for name, each in vars(locust).items() if inspect.isclass(each) and issubclass(each, TaskSet)],
}
refusals = {
    "wait_time": refusal(wait_time=1),
    "min_wait": refusal(min_wait=1),
    "max_wait": refusal(max_wait=1),
    "wait_function": refusal(wait_function=print),
    "run": refusal(run=print),
    "TaskSet": refusal(tasks=[locust.SequentialTaskSet]),
    "tasks": refusal(tasks=["search"]),
    "async": refusal(tasks=[coroutine]),
    "PlanUser": refusal(PlanUser),
    "--tags": refusal(work=None),
}
print(json.dumps({"lists": lists, "refusals": refusals, "sound": refusal(tasks={print: 2})}))
