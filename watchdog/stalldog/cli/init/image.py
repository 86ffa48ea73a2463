"""A folder from which Compose builds the watchdog's image, out of the release that is running."""

import hashlib
import io
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import stalldog_agent

from ..agent import javascript_folder

_DOCKERFILE = """\
FROM python:{python}-slim
COPY . /source
# With no network, put the dependencies in a folder `wheels` beside this file.
RUN if [ -d /source/wheels ]; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/source/wheels; fi \\
    && python -m venv --without-pip /opt/stalldog \\
    && pip --python /opt/stalldog/bin/python install --no-cache-dir /source/{wheel} \\
        {pins}
ENV PATH=/opt/stalldog/bin:$PATH PYTHONUNBUFFERED=1 WATCHDOG_STATE=/state
RUN stalldog agent /stalldog && mkdir /state && touch /state/state.db \\
    && chown -R 10001:10001 /state /stalldog && chmod -R g+w /state /stalldog \\
    && echo 'stalldog:x:10001:10001::/state:/bin/false' >>/etc/passwd
USER 10001:10001
CMD ["watchdog", "run"]
"""


def build_context() -> tuple[str, dict[str, str | bytes]]:
    """The image's name and the files. The name follows them, so that Compose builds a change."""
    release = metadata.distribution("stalldog")
    name, wheel = f"stalldog-{release.version}-py3-none-any.whl", _wheel(release)
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    dockerfile = _DOCKERFILE.format(python=python, wheel=name, pins=" ".join(_pins(release)))
    digest = hashlib.sha256(dockerfile.encode() + wheel).hexdigest()[:12]
    return f"stalldog:{digest}", {"Dockerfile": dockerfile, name: wheel}


def _pins(release: metadata.Distribution) -> Iterator[str]:
    for requirement in release.requires or ():
        name = re.split(r"[^\w.-]", requirement)[0]
        with suppress(metadata.PackageNotFoundError):
            yield f"{name}=={metadata.version(name)}"


def _wheel(release: metadata.Distribution) -> bytes:
    """pip keeps no copy of the one that it installed."""
    ours, agent = Path(__file__).parents[2], Path(stalldog_agent.__file__).parent
    folders = {"stalldog": ours, "stalldog_agent": agent, "stalldog/js": javascript_folder()}
    files = {
        f"{package}/{path.relative_to(folder).as_posix()}": path.read_bytes()
        for package, folder in folders.items()
        for path in folder.rglob("*")
        if path.is_file()
        and not {"__pycache__", "node_modules"} & {*path.relative_to(folder).parts}
    }
    about = f"stalldog-{release.version}.dist-info"
    for name in "METADATA", "WHEEL", "entry_points.txt":
        files[f"{about}/{name}"] = (release.read_text(name) or "").encode()
    files[f"{about}/RECORD"] = "".join(f"{name},,\n" for name in sorted(files)).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        for name, content in sorted(files.items()):
            wheel.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
