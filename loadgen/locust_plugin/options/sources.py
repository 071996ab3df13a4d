"""Which options were given, and where: on the command line, in a variable or in a configuration file."""

import os
from argparse import Namespace
from pathlib import Path

from locust.argument_parser import LocustArgumentParser, LocustConfigParser

from loadgen.locust_plugin.private_api import actions_of
from loadgen.text import printable


def flags_of(parser: LocustArgumentParser) -> dict[str, str]:
    """Each option's long flag, by its name in the parsed options."""
    return {action.dest: max(action.option_strings, key=len) for action in actions_of(parser) if action.option_strings}


class Sources:
    """Options are known by their name in the parsed options, such as `num_users`."""

    def __init__(self, parser: LocustArgumentParser, arguments: list[str] | None = None) -> None:
        flags = flags_of(parser)
        # A default is not applied over a value that is already there.
        parsed = parser.parse_known_args(arguments, Namespace(**dict.fromkeys(flags)))[0]
        self.typed = {name: flag for name, flag in flags.items() if getattr(parsed, name) is not None}
        self.not_typed: dict[str, str] = {}
        """Each with its source: `LOCUST_HOST`, or `host in locust.conf`."""
        self._files: dict[str, str] = {}
        for source, settings in parser.get_source_to_settings_dict().items():
            kind, _, file = source.partition("|")
            for key, (action, _) in settings.items():
                if kind in ("environment_variables", "config_file") and action and self.typed.pop(action.dest, None):
                    self.not_typed[action.dest] = printable(f"{key} in {file}" if file else key)
                    self._files[action.dest] = file

    def of(self, name: str) -> str | None:
        """The option as the user gave it, or None if it has its default."""
        return self.typed.get(name) or self.not_typed.get(name)

    def host_in_same_source(self, name: str) -> str | None:
        """The host that this option's own file or environment names, even if it has been overridden."""
        if name not in self._files:
            return None
        if not (file := self._files[name]):
            return os.environ.get("LOCUST_HOST")
        with Path(file).open(encoding="utf-8") as stream:
            settings = LocustConfigParser().parse(stream)
        host: str | None = settings.get("host") or settings.get("--host")
        return host
