"""Runs the examples of the worker's manual, as they stand."""

import re
import shlex
import subprocess
import sys

import pytest

from support.docs import section
from support.net import reserve_port

HEADINGS = [
    "Define tasks",
    "Enqueue and manage jobs",
    "Run jobs in order",
    "Run jobs on a schedule",
    "Share a process with a web server",
]


def timeless(text):
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", "TIME", text)


@pytest.mark.parametrize("heading", HEADINGS)
def test_the_examples_run_and_print_what_the_page_shows(stack, heading):
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", section("how-to/write-a-worker.md", heading))
    assert blocks
    variables = {"REDIS_URL": stack.redis_server.url, "HEALTH_PORT": reserve_port()}
    for language, text in blocks:
        if text.startswith("# tasks.py\n"):
            (stack.folder / "tasks.py").write_text(text)
            stack.worker(app="tasks:app")
        elif language == "python":
            where = {"cwd": stack.folder, "env": stack.environment(**variables)}
            subprocess.run([sys.executable, "-c", text], check=True, timeout=60, **where)
        else:
            assert language == "console"
            for step in re.split(r"(?m)^\$ ", text)[1:]:
                line, _, shown = step.partition("\n")
                program, *words = shlex.split(line)
                result = stack.cli(*words, program=program, **variables)
                assert (timeless(result.stdout), result.stderr) == (timeless(shown), "")
