"""Reads `watchdog.toml` as editors save it and as people type it, and says where each key is."""

import codecs
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from stalldog_agent.values import ConfigError

_UNQUOTED = re.compile(r"""(\s*[\w."'-]+\s*=\s*)([^\s"'\[{#].*?)?((?:\s+#.*)?\s*)""")
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0", "\"\"'' ")


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines = re.split(r"\r\n|\r|\n", _read(path).rstrip("\x1a"))
        self.table = self._parse()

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
            try:
                return tomllib.loads("\n".join(self._lines) + "\n")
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


def _read(path: Path) -> str:
    try:
        content = path.read_bytes()
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
