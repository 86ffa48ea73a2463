"""autoheal's webhook, its Apprise API server, and its post-restart script."""

import logging
import math
import subprocess
import threading
from collections.abc import Mapping

from msgspec.json import encode

from ..act.notice import Notice
from ..act.receivers import Receiver, Webhook
from ..config.values import Destination
from ..decide.facts import Replica
from .settings import Autoheal

log = logging.getLogger("stalldog")


class _TextWebhook(Webhook):
    def __init__(self, url: str, key: str, beside: Mapping[str, str]) -> None:
        self.kind = "autoheal-apprise" if beside else "autoheal-webhook"
        super().__init__(Destination(url), remind_every_s=0)
        self._key = key
        self._beside = beside

    def body(self, notice: Notice) -> bytes:
        return encode({**self._beside, self._key: notice.text})


def autoheal_receivers(autoheal: Autoheal) -> list[Receiver]:
    kinds: list[tuple[str | None, str, dict[str, str]]] = [
        (autoheal.webhook_url, autoheal.webhook_key, {}),
        (autoheal.apprise_url, "body", {"title": "Autoheal"}),
    ]
    return [_TextWebhook(url, key, beside) for url, key, beside in kinds if url]


def run_post_restart_script(script: str, replica: Replica, stop_s: float) -> None:
    """In the background. The shell splits the script into words, and reads nothing else as code."""
    arguments = [f"/{replica.name}", replica.key[:12], "running", str(math.ceil(stop_s))]

    def run() -> None:
        command = ["sh", "-c", 'script=$1; shift; $script "$@"', "sh", script, *arguments]
        if code := subprocess.call(command, stdin=subprocess.DEVNULL):
            log.warning("POST_RESTART_SCRIPT ended with exit code %d", code)

    threading.Thread(target=run, daemon=True).start()
