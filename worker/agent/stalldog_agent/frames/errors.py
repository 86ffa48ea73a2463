"""A job's error as it may leave the process: its kind and its wording, without the job's data."""

from __future__ import annotations

import contextlib
import gc
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from ..text import clean, redact
from .own_code import is_library

_HIDDEN = "…"
_LONGEST_TEXT = 200
_MOST_READ = 1000
_SHORTEST_VALUE = 3
"""A shorter one gives nothing away, and would be found in any sentence."""
_SPACES_IN_A_SENTENCE = 2
_MOST_OBJECTS = 300
_MOST_ITEMS = 50
_MOST_FRAMES = 100
_NOT_DATA = (type, ModuleType, FunctionType, MethodType, CodeType, FrameType, BaseException)
"""A variable may hold the very error whose text is to be shown."""

_QUOTED = re.compile(r"""(?<!\w)b?(['"`])((?:\\.|(?!\1(?!\w)).)*)(?:\1|$)""")
_DATA = re.compile(
    r"\{.*(?:\}|$)|\[(?!Errno -?\d+\]|SSL: \w+\]).*(?:\]|$)|(?<==)\(.*?(?:\)|$)|(?<=DETAIL: ).*"
    r"|(?<![\w.+-])[\w.+-]+@[\w-]+\.[\w.-]+|(?<=\w)\?\S+=\S*|\b\d{6,}\b"
)
_PATH_OF_URL = re.compile(r"(://[^\s/]+/)\S+")
_QUOTES_CODE = ("AttributeError", "ImportError", "ModuleNotFoundError", "NameError")


def error_text(error: BaseException | str, payload: object = None) -> str:
    """Of a text, or an error from another process, only data that looks like data can be told."""
    if isinstance(error, str):
        text = _without_values(_first_line(error), [payload])
        return clean(_without_data(text, error, ()), _LONGEST_TEXT)
    kind = type(error).__name__
    try:
        text, frames = _first_line(str(error)), list(islice(_frames(error), _MOST_FRAMES))
        constants = [it for last in frames[-1:] for it in last.f_code.co_consts if type(it) is str]
        if text not in constants:
            text = _without_values(text, [payload, *_variables(frames)])
            text = _without_data(text, kind, constants)
    except BaseException:  # Its `__str__` is the app's code.
        text = ""
    return clean(
        text if text.startswith(kind) else f"{kind}: {text}" if text else kind, _LONGEST_TEXT
    )


def _first_line(text: str) -> str:
    """The rest is where drivers and validators repeat their input."""
    return text[:_MOST_READ].strip().partition("\n")[0]


def _without_data(text: str, kind: str, constants: Sequence[str]) -> str:
    def quoted(found: re.Match[str]) -> str:
        harmless = len(found[2]) < _SHORTEST_VALUE or found[2] in constants
        return found[0] if harmless else found[1] + _HIDDEN + found[1]

    text = redact(text)
    if not kind.startswith(_QUOTES_CODE):
        text = _QUOTED.sub(quoted, text)
    return _DATA.sub(_HIDDEN, _PATH_OF_URL.sub(rf"\1{_HIDDEN}", text))


def _without_values(text: str, roots: list[object]) -> str:
    found = {it for it in _values(roots) if len(it) >= _SHORTEST_VALUE and it in text}
    if text.count(" ") >= _SPACES_IN_A_SENTENCE:
        found.discard(text)  # A variable may hold the very sentence that was made to be raised.
    for value in sorted(found, key=len, reverse=True):
        text = _hide(value, text)
    return text


def _hide(value: str, text: str) -> str:
    """Where it stands as a word. A pattern for each value would push the app's out of the cache."""
    if len(value) >= _LONGEST_TEXT // 2 and value in text:  # Only its beginning may be known.
        return text[: text.index(value)] + _HIDDEN
    hidden, *rest = text.split(value)
    for part in rest:
        joined = (hidden[-1:] + value[0], value[-1] + part[:1])
        in_a_word = any(len(it) == 2 and (it.isalpha() or it.isdigit()) for it in joined)
        hidden += (value if in_a_word else _HIDDEN) + part
    return hidden


def _frames(error: BaseException) -> Iterator[FrameType]:
    entry = error.__traceback__
    while entry:
        yield entry.tb_frame
        entry = entry.tb_next


def _variables(frames: list[FrameType]) -> Iterator[object]:
    """An app that is installed like a library has its handler among the outermost frames."""
    own = [it for it in frames if not is_library(it.f_code.co_filename)]
    for frame in reversed(own or frames[:4]):
        yield from islice(list(frame.f_locals.values()), _MOST_ITEMS)


def _values(queue: list[Any]) -> Iterator[str]:
    """The nearest first. It runs none of the app's code, not even a property."""
    for it in islice(queue, _MOST_OBJECTS):
        kind = type(it)
        if issubclass(kind, str):
            yield _first_line(str.__getitem__(it, slice(_LONGEST_TEXT)))
        elif kind in (int, float):
            with contextlib.suppress(ValueError):  # It has too many digits.
                yield repr(it)
        elif len(queue) < _MOST_OBJECTS and not issubclass(kind, _NOT_DATA):
            queue += islice(_parts(it), _MOST_ITEMS)


def _parts(it: Any) -> Iterator[object]:
    for kind in (list, tuple, set):
        if issubclass(type(it), kind):
            return kind.__iter__(it)
    if issubclass(type(it), dict):
        return iter(dict.values(it))
    return iter(gc.get_referents(it))
