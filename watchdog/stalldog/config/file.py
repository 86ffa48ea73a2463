"""Reads `watchdog.toml` as editors save it and as people type it, and says where each key is."""

import codecs
import json
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

from stalldog_agent.values import ConfigError

_MOST_MIB = 4
_DEEPEST = 100
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?m)(?:^|[\[{{,])(?:[ \t]*+{_KEY_PART}[ \t]*+\.){{{_DEEPEST}}}")
_UNQUOTED = re.compile(r"""(\s*[\w."'-]+\s*=\s*)([^\s"'\[{#].*?)?((?:\s+#.*)?\s*)""")
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0", "\"\"'' ")


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines = re.split(r"\r\n|\r|\n", _read(path).rstrip("\x1a"))
        try:
            self.table = self._parse()
            _check_limits(self.table)
        except RecursionError:
            raise ConfigError(
                f"{path} is nested too deeply; the limit is {_DEEPEST} levels of lists and tables"
            ) from None
        except ConfigError:
            raise
        except ValueError:
            most = sys.get_int_max_str_digits()
            raise ConfigError(
                f"{path} has a number that is too long; the limit is {most} digits"
            ) from None

    def place(self, *keys: str) -> str:
        """The file, and the line of the last key. Each is looked for from the one before it on."""
        number = 0
        for key in keys:
            found = re.compile(rf"""[^#]*?(?<![\w-])["']?{re.escape(key)}["']?\s*[=.\]]""")
            lines = enumerate(self._lines[number:], number)
            number = next((n for n, line in lines if found.match(line)), number)
        return f"{self.path}, line {number + 1}"

    def _parse(self) -> dict[str, Any]:
        while True:
            text = "\n".join(self._lines) + "\n"
            if _DEEP_KEY.search(text):  # `tomllib` would need memory by the square of its length.
                raise RecursionError
            try:
                return tomllib.loads(text)
            except tomllib.TOMLDecodeError as error:
                at = re.search(r"at line (\d+)", str(error))
                if not (at and self._mend(int(at[1]) - 1)):
                    raise ConfigError(f"{self.path} is not TOML: {error}") from None

    def _mend(self, number: int) -> bool:
        """`mode = auto` is not TOML, nor are curly quotes, but each can mean only one thing."""
        line = self._lines[number]
        mended = line.translate(_TYPOGRAPHY)
        if bare := _UNQUOTED.fullmatch(mended):
            mended = bare[1] + json.dumps(bare[2] or "", ensure_ascii=False) + bare[3]
        self._lines[number] = mended
        return mended != line


def _check_limits(value: object, depth: int = 0) -> None:
    """Raises what would otherwise be raised by whatever reads the value."""
    if isinstance(value, dict | list):
        if depth > _DEEPEST:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_limits(item, depth + 1)
    elif isinstance(value, int):
        str(value)  # `tomllib` limits the digits only of a decimal one.


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read((_MOST_MIB << 20) + 1)
        if len(content) > _MOST_MIB << 20:
            raise ConfigError(f"{path} is too large; the limit is {_MOST_MIB} MiB")
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
