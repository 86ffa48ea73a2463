"""Runs the examples of the worker's manual, as they stand."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.net import reserve_port

DOCS = Path(__file__).parents[2] / "docs"


def timeless(text):
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", "TIME", text)


@pytest.mark.parametrize("page", ["worker", "jobs", "lanes", "schedules", "back-pressure"])
def test_the_examples_run_and_print_what_the_page_shows(stack, page):
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (DOCS / f"{page}.md").read_text())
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
