"""Recognising a result that is an error message without `isError`, but not one that only mentions errors.

Every result is screened, and the cheapest regular expression would cost more than a substring search and a look-up
together. So those come first, and the patterns see only the few texts that pass them.
"""

import re
from collections.abc import Iterator
from http import HTTPStatus
from itertools import groupby
from typing import Any

from loadgen.protocol.request import Json
from loadgen.workload.values import name_words

# "Error: none", "Error: 0" and "Error: 0.03" report no error.
_NOT_NIL = (
    r"(?!(?i:none|null|nil|false|n/a|ok|success|no errors?)\W{0,3}(?:$|[\n\"',])"
    r"|[-+±]?\d{0,9}\.\d++(?!\.)|0\b|\d{1,9} ?%|\d\d?(?:$|\n))"
)
_THEN_A_MESSAGE = rf"\*{{0,2}}(?::| -)\*{{0,2}}\s{{1,4}}+{_NOT_NIL}\S"
# "Error fetching x:" is an error; "Error handling in Go" is a title.
_TOPICS = "handling(?! (?:the )?request)|reporting|logging|tracking|monitoring|correcting|wrapping|budgeting|coding"
_DOING = rf"(?:while |when |during |occurred|in tool |(?!{_TOPICS})[a-z]{{2,20}}ing\b(?! (?:in|with|and) ))"
_STATUS_TEXTS = (
    "Rate limit exceeded|Rate limit reached|Rate limited|Too many requests|Quota exceeded|Internal server error|"
    "Internal error|Service unavailable|Service temporarily unavailable|Server busy|Server is busy|Server overloaded|"
    "Bad gateway|Gateway timeout|Request timed out|Request failed|Connection refused|Unauthorized|Permission denied|"
    "Access denied|Authentication failed|Something went wrong"
)
_SOURCES = "API|HTTP|MCP|SQL|Database|Server|Internal|Network|Connection|Request|Tool|Authentication|Unexpected|Fatal"
_STATUS_TEXT = rf"(?i:{_STATUS_TEXTS})(?:\s{{0,4}}$|[.:,;!\n]| [-(]| for )"

_KEY_END = r"""["']\s?:\s?"""
_NEXT_KEY = r""",\s{0,20}+["']"""
_ERROR_VALUE = (
    rf"""(?:["']{_NOT_NIL}[^"']|[Tt]rue"""
    rf"""|\{{\s{{0,20}}+["'](?:code|message|type|status|name|detail|reason){_KEY_END}(?!\s|0\b|null|None|""))"""
)
_FAILED = rf"""(?:(?:success|ok){_KEY_END}[Ff]alse|status{_KEY_END}["'](?:error|ERROR)["']|isError{_KEY_END}[Tt]rue)"""
_NO_DATA = rf"(?:(?:data|results?){_KEY_END}(?:null|None|\[\]|\{{\}})|(?:status|statusCode|code){_KEY_END}[45]\d\d)"
# `error` must come first, or follow only members that say the call failed: a job's record may hold its error.
_IN_JSON = (
    rf"""\{{\s{{0,20}}+["'](?:[Ee]rror{_KEY_END}{_ERROR_VALUE}|"""
    rf"{_FAILED}{_NEXT_KEY}(?:error|message|reason|code)|(?:(?:{_FAILED}|{_NO_DATA}){_NEXT_KEY}){{1,3}}"
    rf"error{_KEY_END}{_ERROR_VALUE})"
)

_CERTAIN = re.compile(
    rf"{_IN_JSON}|Traceback \(most recent call last\)|(?:Error|error|ERROR){_THEN_A_MESSAGE}"
    rf"|Error {_DOING}[^\n:]{{0,200}}:|Error \(?(?:[45]\d\d|-32\d\d\d)\)?(?::|$)"
)
_LIKELY = re.compile(
    rf"(?:(?:HTTP |Error )?[45]\d\d:? )?{_STATUS_TEXT}|Failed to [a-z]|An (?:\w{{1,12}} )?error (?:has )?occurred"
    rf"|(?:{_SOURCES}) [Ee]rror(?: \(?-?\d{{3,5}}\)?)?{_THEN_A_MESSAGE}|(?:Error|ERROR)\] |Error {_DOING}"
    rf"|[\w.]{{0,80}}(?:Error|Exception): {_NOT_NIL}|\S{{1,80}}: Error - "
)
"""An article or a search result may begin like this too, so these count only in a short text."""
_SHORT = 1000

_DECORATION = " \t\r\n*❌⚠\ufe0f🚫⛔"


def _openings() -> dict[str, tuple[str, ...]]:
    statuses = [case(text) for text in _STATUS_TEXTS.split("|") for case in (str, str.title, str.lower)]
    words = [*statuses, "ERROR", "Traceback (", "Failed to ", "Exception: ", "java.", "System."]
    openings = [before + word for before in ("", "\n", "[", "**", "❌ ", "⚠\ufe0f ") for word in words]
    openings += [
        f"{before}{status.value}{after}"
        for status in HTTPStatus
        if status >= 400
        for before in ("", "HTTP ")
        for after in " :"
    ]
    openings += [
        f'{{{indent}"{key}":{gap}false'
        for indent in ("", "\n  ", "\n    ")
        for key in ("success", "ok")
        for gap in ("", " ")
    ]
    return {start: tuple(alike) for start, alike in groupby(sorted(openings), key=lambda opening: opening[:4])}


OPENINGS = _openings()
"""By their first four characters, the ways in which an error begins without the word "error"."""

_LOG_RECORD = re.compile(
    r"\W{0,3}(?:(?:ERROR|WARN|WARNING|INFO|DEBUG|FATAL|TRACE|[Ee]rror|[Ww]arning)[:\] ]|\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d)"
)
_TIMED = re.compile(r"\W{0,3}\w+\W{1,4}(?:\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d)")
_LOG_WORDS = {"log", "logs", "error", "errors", "exception", "exceptions", "stacktrace", "traceback", "stderr"}


def is_error(text: str, params: Json) -> bool:
    """`params` are the request's."""
    start = text[:_SHORT].lstrip(_DECORATION)
    if start.startswith("[") and start[1:2].isalpha():
        start = start[1:]
    if not (_CERTAIN.match(start) or (len(text) <= _SHORT and _LIKELY.match(start))):
        return False
    name = str(params.get("name") or params.get("uri"))
    return not (_is_log(start, name) or _was_asked_for(start, params.get("arguments")))


def _is_log(start: str, name: str) -> bool:
    if not start.startswith(("Error", "{")) and not _LOG_WORDS.isdisjoint(name_words(name)):
        return not re.match(_STATUS_TEXT, start)
    return bool(_TIMED.match(start) or _LOG_RECORD.match(start.partition("\n")[2]))


def _was_asked_for(start: str, arguments: Any) -> bool:
    """Whether the text begins with an argument, as an echo does, or a line that was searched for."""
    said = _letters(start)
    return any(len(asked := _letters(each[:_SHORT])) >= 5 and said.startswith(asked) for each in _texts_in(arguments))


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text).casefold()[:200]


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        if "error" in value:
            yield f"error {value['error']}"
        for item in value.values():
            yield from _texts_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
