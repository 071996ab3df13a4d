"""Finding things among a namespace's objects, as Kubernetes would."""


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def named(objects, kind, name):
    return next((each for each in of_kind(objects, kind) if each["metadata"]["name"] == name), None)


def role(pod):
    return pod["spec"]["containers"][0]["name"]


def pods_of(objects, wanted_role):
    return [pod for pod in of_kind(objects, "Pod") if role(pod) == wanted_role]


def containers(pod):
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]


def ports(pod):
    return {port["name"]: port["containerPort"] for each in containers(pod) for port in each.get("ports", [])}


def selected(objects, selector):
    allowed = {key: [value] for key, value in selector.get("matchLabels", {}).items()}
    for expression in selector.get("matchExpressions", []):
        assert expression["operator"] == "In"
        allowed[expression["key"]] = expression["values"]
    pods = of_kind(objects, "Pod")
    return [pod for pod in pods if all(pod["metadata"]["labels"].get(key) in allowed[key] for key in allowed)]
