"""Runs a console script many times, each in a fork, so that its imports are paid for once."""

import contextlib
import gc
import importlib
import io
import json
import os
import runpy
import signal
import sys
import tempfile
import traceback

script, calls = sys.argv[1], json.load(sys.stdin)


def run(arguments):
    sys.argv = [script, *arguments]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        if not isinstance(end.code, str):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except Exception:
        traceback.print_exc()
        return 70  # Not 1, so that a crash cannot pass for a refusal.
    return 0


with contextlib.redirect_stdout(io.StringIO()):
    run(["--help"])
if any("released_app:app" in arguments for arguments, _ in calls):
    importlib.import_module("released_app")
gc.freeze()  # Or each fork would copy all that was imported, by collecting it.

results = []
for arguments, variables in calls:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        if not (child := os.fork()):
            signal.alarm(90)
            os.environ.update(variables)
            os.dup2(stdout.fileno(), 1)
            os.dup2(stderr.fileno(), 2)
            code = run(arguments)
            sys.stdout.flush()
            os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        stdout.seek(0)
        stderr.seek(0)
        results.append([arguments, code, stdout.read(), stderr.read()])
print(json.dumps(results))
