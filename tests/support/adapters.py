"""The adapters' examples, taken from the docs, and a proxy that parks their fetch loops."""

import re
import shlex
import sys
import textwrap
from types import SimpleNamespace

from support.docs import DOCS, section
from support.net import Proxy
from support.processes import BIN, is_running
from support.waiting import eventually

PYTHONS = ["3.9", "3.15"]
_FETCH = re.compile(rb"BZPOPMIN|BRPOP|BLMOVE|BLPOP|SKIP LOCKED|_pg3_")


def example(heading, folder, **variables):
    """Write the section's Python file into `folder`, and return the words of its command."""
    text = section("how-to/call-the-agent-from-code.md", heading)
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL))
    name = blocks["python"].partition("\n")[0].removeprefix("# ")
    (folder / name).write_text(blocks["python"])
    program, *words = shlex.split(blocks["sh"])
    return [str(BIN / program), *(variables[it[1:]] if it[0] == "$" else it for it in words)]


def script(stack, source):
    (stack.folder / "app.py").write_text(textwrap.dedent(source))
    return [sys.executable, "app.py"]


class FetchProxy(Proxy):
    """Swallows each blocking fetch while the parked process lives. All else gets through."""

    parked_pid = None

    def _pump(self, source, sink, is_reply):
        def recv(size):
            while True:
                data = source.recv(size)
                parked = self.parked_pid and is_running(self.parked_pid)
                if is_reply or not (parked and _FETCH.search(data)):
                    return data

        filtered = _Hashable(recv=recv, shutdown=source.shutdown, close=source.close)
        super()._pump(filtered, sink, is_reply)


class _Hashable(SimpleNamespace):
    __hash__ = object.__hash__


def app_bin(version):
    folder = DOCS.with_name(".tools") / f"app-{version}/bin"
    assert folder.exists(), "scripts/test makes this environment"
    return folder


ORDERED_LOOP = "import runpy; runpy.run_module('ordered_loop', run_name='__main__')\n"


def give_job(stack, code):
    """To `ordered_loop`. Returns once it has begun."""
    for name in ("begun", "done"):
        (stack.folder / name).unlink(missing_ok=True)
    (stack.folder / "next").write_text(code)
    (stack.folder / "next").rename(stack.folder / "job")
    eventually((stack.folder / "begun").exists)


def park(stack, pid):
    (stack.folder / f"park-{pid}").touch()


UNREAD_OUTPUT = """
import fcntl, os
reader, writer = os.pipe()
fcntl.fcntl(writer, 1031, 4096)  # F_SETPIPE_SZ
os.dup2(writer, 1), os.dup2(writer, 2)
"""
"""The start of a program whose output goes to a small pipe that nobody reads."""


RENAMES_A_HOOK = """
    import runpy, sys
    from importlib.machinery import SourceFileLoader

    _, package, hook, *sys.argv = sys.argv
    cached = SourceFileLoader.get_code

    def get_code(self, name):
        if name.partition(".")[0] == package and hook in (source := self.get_source(name)):
            return self.source_to_code(source.replace(hook, hook + "_2"), self.path)
        return cached(self, name)

    SourceFileLoader.get_code = get_code
    runpy.run_path(sys.argv[0], run_name="__main__")
"""
"""A program that takes a package, one of its names, and the script to run without that name."""
