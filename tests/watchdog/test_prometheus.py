"""The rules under promtool, and every query of ours on a real Prometheus with real metrics."""

import json
import re
import runpy
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import yaml

from support.net import get, reserve_port
from support.waiting import eventually

MONITORING = Path(__file__).parents[2] / "monitoring"


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_pass_promtool():
    promtool("check", "config", MONITORING / "prometheus.yml")
    promtool("test", "rules", Path(__file__).with_name("rules_test.yml"))


def test_grafana_has_the_same_alerts():
    for name, content in runpy.run_path(MONITORING / "make_grafana.py")["files"]().items():
        assert (MONITORING / "grafana" / name).read_text() == content, "run make_grafana.py"


def test_a_real_stall_shows_in_the_rules_and_the_counters(stack):
    worker = stack.worker()
    watchdog = stack.watchdog("--token", "sesame", watching=[worker])
    ours = {"targets": [f"127.0.0.1:{worker.port}", watchdog.url.removeprefix("http://")]}
    job = {"job_name": "j", "static_configs": [ours], "authorization": {"credentials": "sesame"}}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (stack.folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{reserve_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
    stack.start("prometheus", ["prometheus", *flags, f"--web.listen-address={address}"])

    def query(expr):
        status, body = get(f"http://{address}/api/v1/query?{urlencode({'query': expr})}")
        assert status in (200, 503, None), body
        return json.loads(body)["data"]["result"] if status == 200 else []

    groups = yaml.safe_load((MONITORING / "grafana/alerts.yml").read_text())["groups"]
    rules = {it["title"]: it["data"][0]["model"]["expr"] for g in groups for it in g["rules"]}

    def firing():
        return {name for name, expr in rules.items() if query(expr)}

    eventually(
        lambda: query("stalldog_faults_total") and query("stalldog_worker_info"), every_s=0.5
    )
    assert firing() == set()
    worker.park()
    stack.enqueue_edits(30)
    wanted = {"WorkerStalled", "ReplicaFaulty", "ReplicaHadFault"}
    eventually(lambda: firing() >= wanted, every_s=1)
    [stalled] = query(rules["WorkerStalled"])
    assert (stalled["metric"]["replica"], stalled["value"][1]) == ("worker-1", "1")

    panels = json.loads((MONITORING / "grafana/dashboard.json").read_text())["panels"]
    queries = [re.sub(r"\$__\w+", "5m", it["targets"][0]["expr"]) for it in panels]
    queries = [expr.replace("$service", ".*") for expr in queries]
    eventually(lambda: all(query(expr.removesuffix(" > 0")) for expr in queries), every_s=1)
    for name in set(re.findall(r"stalldog_\w+", " ".join([*rules.values(), *queries]))):
        assert query(name), name

    # The counters outlast both the stall and the watchdog.
    worker.kill()
    watchdog.kill()
    watchdog = stack.watchdog(watching=[worker])
    text = eventually(
        lambda: "stalldog_active 1.0" in (it := get(watchdog.url + "/metrics")[1]) and it
    )
    assert 'stalldog_faults_total{service="worker",verdict="stalled"} 1.0' in text
    promtool("check", "metrics", text=text)
