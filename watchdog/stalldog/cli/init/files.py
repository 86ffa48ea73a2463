"""Writes our files. A text's first line holds its checksum, by which a later run sees an edit."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from stalldog_agent.values import ConfigError


def write_all(folder: Path, files: Mapping[str, str | bytes]) -> None:
    try:
        for name, content in files.items():
            if isinstance(content, str) and not _is_ours(path := folder / name):
                raise ConfigError(
                    f"{path} is not as init wrote it; move your changes to a file of your own, "
                    "delete it, and run init again"
                )
        for name, content in files.items():
            (path := folder / name).parent.mkdir(exist_ok=True)
            path.write_bytes(
                _sealed(path, content).encode() if isinstance(content, str) else content
            )
            path.chmod(0o644)  # A container's own user may have to read it.
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename}: {error.strerror}") from None


def _sealed(path: Path, text: str) -> str:
    comment = "//" if path.suffix == ".cjs" else "#"
    checksum = hashlib.sha256(text.strip().encode()).hexdigest()[:12]
    return (
        f"{comment} `watchdog init` wrote this, and replaces it if unchanged ({checksum}).\n{text}"
    )


def _is_ours(path: Path) -> bool:
    text = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
    return not text or text == _sealed(path, text.partition("\n")[2])
