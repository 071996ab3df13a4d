"""The base class of every mapping in a plan. It takes keys in any letter case, and reports all mistakes at once.

No message made here repeats a value, since any value may be a credential that was written in the wrong place.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from loadgen.text import did_you_mean

KeyPath = tuple[str | int, ...]
Mistake = tuple[KeyPath, str]

_WORDING = {
    "missing": "This is required.",
    "model_type": "Write a mapping here (key: value).",
    "dict_type": "Write a mapping here (key: value).",
    "list_type": 'Write a list here, with "- " before each item.',
    "string_type": "Write text here.",
    "bool_type": "Write true or false.",
    "bool_parsing": "Write true or false.",
    "greater_than": "This must be more than {gt:g}.",
    "greater_than_equal": "This must be at least {ge:,.12g}.",
    "less_than_equal": "This must be at most {le:,.12g}.",
    "string_too_short": "This cannot be empty.",
}


@lru_cache(maxsize=1024)
def folded(key: str) -> str:
    """The same for `max_in_flight`, `Max-In-Flight` and `maxInFlight`."""
    return re.sub(r"[-_\s]", "", str(key)).lower()


def listed(words: Iterable[str], last: str = "and") -> str:
    *others, final = words
    return f"{', '.join(others)} {last} {final}" if others else final


def mistakes_in(error: ValidationError) -> list[Mistake]:
    return [(details["loc"], _worded(details)) for details in error.errors(include_url=False)]


def refusal(mistakes: Iterable[Mistake]) -> ValidationError:
    """Raised in a validator, this reports each mistake at its own place below the value being validated."""
    return ValidationError.from_exception_data(
        "plan",
        [
            InitErrorDetails(type=PydanticCustomError("mistake", "{text}", {"text": text}), loc=place, input=None)
            for place, text in mistakes
        ],
        hide_input=True,
    )


def _worded(details: ErrorDetails) -> str:
    context = details.get("ctx", {})
    if details["type"] == "value_error":
        return str(context["error"])
    if details["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return f"Write {listed(choices, 'or')}.{did_you_mean(str(details['input']), choices)}"
    if details["type"] in _WORDING:
        return _WORDING[details["type"]].format(**context)
    return details["msg"] if details["type"] == "mistake" else f"{details['msg']}."


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True, serialize_by_alias=True
    )

    short_form: ClassVar[dict[str, Any] | None] = None
    """The JSON Schema of what `expand_short_form` takes in place of a mapping."""
    advice: ClassVar[dict[str, str]] = {}
    """What to say of an unknown key that people are likely to try, by its folded form."""

    @classmethod
    def expand_short_form(cls, written: Any, mistakes: list[Mistake]) -> Any:
        """Turn a short form into the full mapping, adding to `mistakes`. A mapping arrives with its keys normalized."""
        return written

    @classmethod
    def key_mistakes(cls, given: dict[str, Any]) -> Iterator[Mistake]:
        """Rules on which keys go together. `given` is not validated, so they are checked even when a value is wrong."""
        yield from ()

    def value_mistakes(self) -> Iterator[Mistake]:
        """Rules on validated values."""
        yield from ()

    @classmethod
    def written_fields(cls) -> dict[str, FieldInfo]:
        """The fields by the key that a plan writes, which is an alias where the key is a word of Python's."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @classmethod
    def normalize_keys(cls, written: Mapping[str, Any]) -> dict[str, Any]:
        """Known keys get their field's name, and are left out if empty. Unknown and repeated keys stay as written."""
        names = {folded(name): name for name in cls.written_fields()}
        uses = Counter(map(folded, written))
        result = {}
        for key, value in written.items():
            name = names.get(folded(key))
            if name is None or uses[folded(key)] > 1:
                result[str(key)] = value
            elif value is not None:
                result[name] = value
        return result

    @classmethod
    def _unknown(cls, key: str, others: Iterable[str]) -> str:
        if any(other != key and folded(other) == folded(key) for other in others):
            return "This key is given twice, in two spellings. Keep one."
        if folded(key) in cls.advice:
            return f"Unknown key. {cls.advice[folded(key)]}"
        keys = cls.written_fields()
        return "Unknown key." + (did_you_mean(key, keys) or f" The keys are {listed(keys)}.")

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, written: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(written, cls):
            return written
        mistakes: list[Mistake] = []
        full = cls.expand_short_form(cls.normalize_keys(written) if isinstance(written, dict) else written, mistakes)
        if isinstance(full, dict):
            fields = cls.written_fields()
            known = {key: value for key, value in full.items() if key in fields}
            mistakes += [((key,), cls._unknown(key, known)) for key in full if key not in fields]
            mistakes += cls.key_mistakes({key: value for key, value in known.items() if value != fields[key].default})
            full = known
        try:
            section = validate(full)
        except ValidationError as error:
            raise refusal(mistakes + mistakes_in(error)) from None
        if mistakes := mistakes + list(section.value_mistakes()):
            raise refusal(mistakes)
        return section
