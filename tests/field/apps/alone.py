"""A pytest plugin. No other test of this run runs beside one that has the fixture `alone`."""

import fcntl
import os
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def alone():
    """For a test that measures seconds."""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    folder = Path(tempfile.gettempdir(), f"stalldog-{os.environ['STALLDOG_TEST_RUN']}")
    folder.mkdir(exist_ok=True)
    with (folder / "door").open("w") as door, (folder / "room").open("w") as room:
        fcntl.flock(door, fcntl.LOCK_EX)  # Or others would keep entering while one waits.
        fcntl.flock(room, fcntl.LOCK_EX if "alone" in item.fixturenames else fcntl.LOCK_SH)
        door.close()
        return (yield)
