"""A private RabbitMQ on loopback, from the programs that scripts/needs/rabbitmq.sh gets."""

import os
import subprocess
from pathlib import Path

from support.net import reserve_port
from support.processes import Process
from support.waiting import eventually

PROGRAMS = Path(__file__).parents[2] / ".tools/rabbitmq/bin"


class RabbitServer:
    """Keeps its queues over `stop` and `start`."""

    def __init__(self, folder):
        assert PROGRAMS.exists(), "scripts/test gets RabbitMQ"
        folder.mkdir()
        self.port, self._folder, self._process = reserve_port(), folder, None
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
            "log.console = true\nlog.file = false\n"
            "default_user = app\ndefault_pass = secret\ndefault_vhost = jobs\n"
        )
        # One scheduler that does not spin, or it would take the tests' cores.
        frugal = "+S 1 +SDcpu 1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false"
        on_loopback = "-kernel inet_dist_use_interface {127,0,0,1}"
        self._environment = {
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(reserve_port()),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(reserve_port()),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": frugal,
            "RABBITMQ_CTL_ERL_ARGS": f"{frugal} {on_loopback}",
        }
        self._epmd = Process("epmd", ["env", "epmd"], folder, self._environment)

    def start(self):
        command = [PROGRAMS / "rabbitmq-server"]
        self._process = process = Process("rabbitmq", command, self._folder, self._environment)
        eventually(lambda: "startup complete" in process.log or not process.alive, timeout_s=150)
        assert process.alive, process.log

    def stop(self):
        """It closes each connection, as for an upgrade, and does not have to boot again."""
        self._control("stop_app")

    def resume(self):
        self._control("start_app")

    def set_memory_alarm(self, on):
        self._control("set_vm_memory_high_watermark", "0.000001" if on else "0.6")

    def close(self):
        for process in filter(None, (self._process, self._epmd)):
            process.kill()

    def _control(self, *words):
        command = [PROGRAMS / "rabbitmqctl", *words]
        done = subprocess.run(command, env=self._environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
