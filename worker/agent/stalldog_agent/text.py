"""Makes outside text safe to show: no passwords, no control characters."""

from __future__ import annotations

import logging
import re
from datetime import datetime, timezone

# Greedy up to the last "@", since people paste passwords with "@", "/" and "#" unescaped.
# The lengths are bounded so that no text can make them slow.
_WEB_PORT = r"(?:(?<=http)|(?<=https))://[^\s:/@]*:\d{1,5}/"
_URL_PASSWORD = re.compile(rf"(?!{_WEB_PORT})(://[^\s:/@]*:)\S{{0,2000}}@")
_BARE_PASSWORD = re.compile(r"(?<![^\s'\"=])([\w.+-]*:)(?!//)[^\s@]\S{0,200}@(?=[\w\[])")
# '"'"' is how a shell quotes a quote. With a part of that cut out, what follows would run.
_NAMED_SECRET = re.compile(r"(?i)((?:password|passwd|token|secret)=)('(?!\"')[^']*'|[^\s&]+)")


def redact(text: str) -> str:
    text = _URL_PASSWORD.sub(r"\1***@", text)
    text = _BARE_PASSWORD.sub(r"\1***@", text)
    return _NAMED_SECRET.sub(_hide_named, text)


def _hide_named(secret: re.Match[str]) -> str:
    ends_a_quoted_word = secret[2].replace("'\"'\"'", "").count("'") % 2
    return secret[1] + "***" + "'" * ends_a_quoted_word


def printable(text: str) -> str:
    """With its spaces and lines kept, and nothing else that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text)


def clean(text: str, limit: int = 2000) -> str:
    """One printable line with no password in it."""
    line = printable(" ".join(redact(text[: limit + 4000]).split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def describe(error: BaseException) -> str:
    kind = type(error).__name__
    try:
        text = clean(str(error), 300)
    except BaseException:  # Its `__str__` is the app's code.
        return kind
    if text and isinstance(error, (KeyError, SystemExit)):  # A bare key or code says nothing.
        return f"{kind}: {text}"
    return text or kind


class _Redacting(logging.Formatter):
    """Our own lines quote jobs and replicas, so they are made harmless. An app's are its own."""

    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        moment = datetime.fromtimestamp(record.created, timezone.utc).astimezone()
        return moment.isoformat(" ", "milliseconds")

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = super().formatMessage(record)
        return line.replace("\n", " ") if record.name == "stalldog" else line

    def format(self, record: logging.LogRecord) -> str:
        text = redact(super().format(record))
        return printable(text) if record.name == "stalldog" else text


def log_to_stderr() -> None:
    """Give the root logger a handler that redacts, unless the app has set up its own."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Redacting("%(asctime)s %(levelname)-7s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger("httpx").setLevel(logging.WARNING)  # It logs URLs, whose path may be secret.
