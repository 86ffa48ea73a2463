"""Stand-ins for what a test must dictate or cannot reach: a replica's answer, and a mail server."""

import email
import email.policy
import json
import socketserver
import threading

from support.net import HttpStub, reserve_port

HOSTILE = (
    "<img src=x onerror=alert(1)> <!channel> @everyone [a](b) `id` $(id) "
    "'\"; \\ \n\x1b[2J\x9b\u202e"
)


class StubReplica(HttpStub):
    """Answers `/health` with whatever the test says about it."""

    def __init__(self, name, queue="store"):
        super().__init__(self._answer)
        self.answers = True
        self.name, self.queue = name, queue
        self.phase, self.postgres_ok, self.drain_left_s = "running", True, None
        self.consumer, self.identity, self.dependencies, self.problems = {}, {}, {}, []
        self.wait_lists, self.jobs = [], []

    def _answer(self, request):
        if self.answers:
            request.reply(200, json.dumps(self.health).encode())
        else:
            request.rfile.read()  # Until the caller gives up.

    def stall(self):
        self.consumer = {"fetch_silence_s": 41.2, "last_job_taken_age_s": 41.2}

    def recover(self):
        self.consumer = {}

    @property
    def health(self):
        consumer = {
            "queue": self.queue,
            "running": True,
            "paused": False,
            "concurrency": 10,
            "in_flight": 1,
            "overdue": 0,
            "jobs_taken": 7,
            "last_job_taken_age_s": 0.2,
            "fetch_silence_s": 0.1,
            "fetch_every_s": 0.1,
            **self.consumer,
        }
        postgres = {"ok": self.postgres_ok, "error": None if self.postgres_ok else "refused"}
        return {
            "contract": 1,
            "status": "healthy",
            "replica": {
                "id": self.name,
                "boot_id": f"b{self.port}",
                "uptime_s": 5,
                "phase": self.phase,
                **self.identity,
            },
            "local": {
                "ok": True,
                "consumers": [consumer],
                "problems": self.problems,
                "jobs": {"listed": self.jobs},
            },
            "shared": {
                "ok": self.postgres_ok,
                "dependencies": {"postgres": postgres, **self.dependencies},
                "wait_lists": self.wait_lists,
            },
        }


class MailServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        self.port, self.messages = reserve_port(), []
        super().__init__(("127.0.0.1", self.port), _Smtp)
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.messages.append(
                    email.message_from_bytes(data, policy=email.policy.SMTP)
                )
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")
