"""`watchdog agent`: writes the files by which the agent attaches to an app that has not asked.

A running worker still loads files of the release that it started with. So each release has a folder
that never changes, and only the two small files that name it are replaced.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import stalldog_agent

from .output import Failure, say

_ATTACH_CJS = """\
try {
  require("../releases/{release}/node/attach.cjs");
} catch (error) {
  console.error("stalldog: no worker is watched: " + String(error).split("\\n")[0]);
}
"""


def agent(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="It is made if it is missing.")],
) -> None:
    """Write the files that attach the agent to a worker, with no change to its app.

    It is safe to repeat, and beside running workers.
    """
    folder = folder.absolute()
    try:
        write_agent(folder)
    except OSError as error:
        raise Failure(f"cannot write the agent to {folder}: {error.strerror}") from None
    say(f"PYTHONPATH={folder}/python")
    say(f"NODE_OPTIONS=--require {folder}/node/attach.cjs")
    say(f"BUN_OPTIONS=--preload={folder}/node/attach.cjs")


def write_agent(folder: Path) -> None:
    files = dict(sorted(_files()))
    files["python/_stalldog_marks.py"] = files["python/stalldog_agent/attach/marks.py"]
    release = hashlib.sha256(repr(files).encode()).hexdigest()[:12]
    starters = {
        "python/sitecustomize.py": files["python/stalldog_agent/attach/sitecustomize.py"],
        "node/attach.cjs": _ATTACH_CJS.encode(),
    }
    umask = os.umask(0o022)  # The app may run as any user.
    try:
        for name, content in files.items():
            _write(folder / "releases" / release / name, content)
        for name, content in starters.items():
            _write(folder / name, content.replace(b"{release}", release.encode()))
    finally:
        os.umask(umask)


def javascript_folder() -> Path:
    packed = Path(__file__).parents[1] / "js"
    in_a_clone = Path(stalldog_agent.__file__).parents[2] / "js"
    return packed if packed.exists() else in_a_clone


def _files() -> Iterator[tuple[str, bytes]]:
    python = Path(stalldog_agent.__file__).parent
    for name, source, patterns in (
        ("python/stalldog_agent", python, ("**/*.py", "lua/*.lua")),
        ("node", python, ("lua/*.lua",)),
        ("node", javascript_folder(), ("package.json", "attach.cjs", "src/**/*js")),
    ):
        for path in (path for pattern in patterns for path in source.glob(pattern)):
            yield f"{name}/{path.relative_to(source)}", path.read_bytes()


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all, and not where it is right already."""
    if path.is_file() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".new-") as scratch:
        (new := Path(scratch, path.name)).write_bytes(content)
        new.replace(path)
