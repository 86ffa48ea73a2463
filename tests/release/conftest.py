import fcntl
import json
import os
import shutil

import pytest

pytest.register_assert_rewrite("release")

from release import story  # noqa: E402
from release.versions import TODAY, release_in, unpack_release  # noqa: E402
from support.stack import Stack  # noqa: E402


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, fill)` is a folder that is filled once for all the processes of a run."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def get(name, fill):
        folder, done = base / name, base / f"{name}.done"
        with (base / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return get


@pytest.fixture(scope="session")
def release(once):
    return release_in(once("release", unpack_release))


@pytest.fixture
def today():
    return TODAY


@pytest.fixture(params=["release-then-today", "today-then-release"])
def both_ways(request, release, today):
    return (release, today) if request.param == "release-then-today" else (today, release)


@pytest.fixture(scope="session")
def released_story(once, release):
    """What the release's watchdog said in `story.play`, and the state folder that it left."""

    def play(folder):
        with Stack(folder) as stack:
            try:
                (folder / "said.json").write_text(json.dumps(story.play(release, stack)))
            finally:
                print(*(process.log for process in stack.processes))

    folder = once("released-story", play)
    return json.loads((folder / "said.json").read_text()), folder / "state"
