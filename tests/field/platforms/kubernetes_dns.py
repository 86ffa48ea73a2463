"""Stands in for CoreDNS: keeps dnsmasq's hosts file in step with the ready endpoints.

python kubernetes_dns.py HOSTS_FILE PID_FILE
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

_ASK = ["kubectl", "get", "--raw", "/apis/discovery.k8s.io/v1/endpointslices"]


def lines(slices):
    for it in slices["items"]:
        about = it["metadata"]
        name = f"{about['labels']['kubernetes.io/service-name']}.{about['namespace']}"
        for endpoint in it.get("endpoints") or ():
            if endpoint["conditions"].get("ready"):
                yield f"{endpoint['addresses'][0]} {name}.svc.cluster.local\n"


if __name__ == "__main__":
    hosts, pid_file = map(Path, sys.argv[1:])
    while True:
        time.sleep(1)
        answer = subprocess.run(_ASK, capture_output=True)
        text = None if answer.returncode else "".join(lines(json.loads(answer.stdout)))
        if text not in (None, hosts.read_text()):
            hosts.write_text(text)
            os.kill(int(pid_file.read_text()), signal.SIGHUP)
