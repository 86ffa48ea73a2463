"""The docs' steps for adding the watchdog to a Compose file of one's own."""

import json
import re
import shlex

import yaml

from support.containers import Compose
from support.docs import DOCS, section
from support.net import STARVED
from support.stack import FAST
from support.waiting import eventually

PAGE = (DOCS / "how-to/set-up-by-hand.md").read_text()
TASKS = section("how-to/write-a-worker.md", "Define tasks")
RECEIVER = """
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()

HTTPServer(("", 8080), Handler).serve_forever()
"""


def block(marker):
    return re.search(f"<!-- {marker} -->\n```\\w+\n(.*?)```", PAGE, re.S)[1]


def test_a_newcomer_gets_a_test_alert_changes_the_mode_and_pastes_what_is_advised(site, tmp_path):
    document = yaml.safe_load(block("compose"))
    services = document["services"]
    services["watchdog"] |= {"image": site.image, "ports": []}
    services["watchdog"]["environment"]["WATCHDOG_APPRISE"] = "ntfy://ntfy:8080/your-topic"
    services["watchdog"]["environment"] |= FAST
    services["ntfy"] = {"image": site.image, "command": ["python", "-c", RECEIVER]}
    services["redis"] = {"image": "redis:7"}
    services["worker"] = {
        "image": site.image,
        "command": ["sh", "-c", 'echo "$$TASKS" > tasks.py; exec stalldog-worker tasks:app'],
        "working_dir": "/tmp",
        "container_name": f"worker.{site.project}",  # Its first part is the service's name too.
        "environment": {
            "REDIS_URL": "redis://redis:6379",
            "WATCHDOG_URL": re.search(r"`WATCHDOG_URL: (.*?)`", PAGE)[1],
            "TASKS": re.search(r"# tasks.py\n(.*?)```", TASKS, re.S)[1],
        },
    }
    file = tmp_path / "compose.json"
    file.write_text(json.dumps(document))

    with Compose(site.engine, site.image, tmp_path, file) as compose:
        compose.start()
        (worker,), (watchdog,), (ntfy,) = map(compose.service, ("worker", "watchdog", "ntfy"))
        worker.logs("takes jobs from")
        watchdog.logs(" is well")

        def succeeds(*words):
            """A busy machine starves a probe now and then, and `doctor` tells of that alert."""

            def attempt():
                done = compose.run(*words, check=False)
                starved = re.search(f"alert is open: .*(the check hangs|{STARVED})", done.stdout)
                assert done.returncode == 0 or starved, done.stdout
                return not starved and done

            return eventually(attempt).stdout

        for line in block("commands").splitlines():
            succeeds(*shlex.split(line, comments=True)[2:])
        assert "your-topic" in ntfy.log
        assert "exec watchdog watchdog status" in ntfy.log
        eventually(lambda: '"mode":"self-exit"' in worker.exec("stalldog-health"), every_s=0.5)
        # The mode may have come through Redis first.
        eventually(lambda: '"orders_via":"url"' in worker.exec("stalldog-health"), every_s=0.5)
        inside = ("exec", "watchdog", "watchdog")
        found = succeeds(*inside, "doctor")
        assert f"{worker.name} of worker hears the watchdog, by url" in found, found
        assert "0 problems, 0 warnings." in found
        assert "job limit" not in found
        by_id = compose(*inside, "why", worker.handle.id[:12])
        assert by_id.startswith(f"{worker.name} of worker is idle")

        def paste(line):
            """In another folder than the project's."""
            words = shlex.split(line)
            program = site.engine.compose if words[1] == "compose" else words[:2]
            return site.engine.run(*program, *words[2:], cwd="/").stdout

        listing = compose(*inside, "report").splitlines()[-1].partition(": ")[2]
        assert listing == f"docker compose -p {compose.project} exec watchdog watchdog incidents"
        started_at = worker.started_at
        worker.handle.pause()  # With no socket, that looks like a frozen process.
        watchdog.logs(f"FIRING replica_frozen: {worker.name} of worker is frozen")
        assert "replica_frozen" in paste(listing)
        worker.handle.unpause()
        paste(re.search("To restart it: (.*)", watchdog.log)[1])
        assert worker.started_at != started_at
