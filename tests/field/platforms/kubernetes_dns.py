"""Stands in for CoreDNS: keeps dnsmasq's hosts file in step with the ready endpoints.

python kubernetes_dns.py HOSTS_FILE PID_FILE TOKEN
"""

import os
import signal
import sys
import time
from pathlib import Path

import httpx

_SLICES = "https://127.0.0.1:6443/apis/discovery.k8s.io/v1/endpointslices"


def lines(slices):
    for it in slices["items"]:
        about = it["metadata"]
        name = f"{about['labels']['kubernetes.io/service-name']}.{about['namespace']}"
        for endpoint in it.get("endpoints") or ():
            if endpoint["conditions"].get("ready"):
                yield f"{endpoint['addresses'][0]} {name}.svc.cluster.local\n"


if __name__ == "__main__":
    hosts, pid_file = map(Path, sys.argv[1:3])
    login = {"Authorization": f"Bearer {sys.argv[3]}"}
    api = httpx.Client(headers=login, verify=False, trust_env=False, timeout=None)
    while True:
        time.sleep(1)
        if (text := "".join(lines(api.get(_SLICES).json()))) != hosts.read_text():
            hosts.write_text(text)
            os.kill(int(pid_file.read_text()), signal.SIGHUP)
