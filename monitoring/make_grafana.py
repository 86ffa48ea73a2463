"""Writes grafana/alerts.yml from rules.yml, and the dashboard. Run it after changing either."""

import json
from pathlib import Path
from typing import Any

import yaml

HERE = Path(__file__).parent
Json = dict[str, Any]

_OF_SERVICE = '{service=~"$service"}'
_FAULTY = '{service=~"$service", verdict=~"stalled|frozen|isolated|failing"}'
_STATS = (
    ("Replicas", f"count(stalldog_replica_verdict{_OF_SERVICE})", False),
    ("Faulty now", f"count(stalldog_replica_verdict{_FAULTY}) or 0 * max(stalldog_active)", True),
    ("Faults", f"round(sum(increase(stalldog_faults_total{_OF_SERVICE}[$__range])))", True),
    (
        "Restarts held back",
        f"round(sum(increase(stalldog_held_back_total{_OF_SERVICE}[$__range])))",
        False,
    ),
)
_GRAPHS = (
    (
        "Fetch silence",
        "s",
        "replica",
        f"max by (replica) (stalldog_worker_fetch_silence_seconds{_OF_SERVICE})",
    ),
    (
        "Jobs taken",
        "ops",
        "replica",
        f"sum by (replica) (rate(stalldog_worker_jobs_taken_total{_OF_SERVICE}[$__rate_interval]))",
    ),
    (
        "Oldest waiting job",
        "s",
        "queue",
        f"max by (queue) (stalldog_worker_oldest_waiting_age_seconds{_OF_SERVICE})",
    ),
    (
        "Jobs in flight",
        "none",
        "replica",
        f"sum by (replica) (stalldog_worker_jobs_in_flight{_OF_SERVICE})",
    ),
    (
        "Heals",
        "none",
        "outcome",
        f"sum by (outcome) (increase(stalldog_heals_total{_OF_SERVICE}[$__rate_interval])) > 0",
    ),
    ("Dependency up", "none", "dependency", "min by (dependency) (stalldog_dependency_up)"),
)


def files() -> dict[str, str]:
    return {
        "alerts.yml": "# Written by make_grafana.py from rules.yml.\n"
        + yaml.safe_dump(_alerts(), sort_keys=False, width=1000),
        "dashboard.json": json.dumps(_dashboard(), indent=1) + "\n",
    }


def _alerts() -> Json:
    groups = yaml.safe_load((HERE / "rules.yml").read_text())["groups"]
    common = {"orgId": 1, "folder": "Stalldog", "interval": "30s"}
    return {
        "apiVersion": 1,
        "groups": [
            {"name": it["name"], **common, "rules": [*map(_rule, it["rules"])]} for it in groups
        ],
    }


def _rule(rule: Json) -> Json:
    # Prometheus fires for each series that a query returns, and Grafana for each that is not 0.
    query = {"refId": "A", "expr": f"({rule['expr']}) * 0 + 1", "instant": True}
    source = {
        "refId": "A",
        "datasourceUid": "prometheus",
        "relativeTimeRange": {"from": 600, "to": 0},
    }
    return {
        "uid": f"stalldog-{rule['alert']}",
        "title": rule["alert"],
        "condition": "A",
        "data": [{**source, "model": query}],
        "noDataState": "OK",
        "execErrState": "Error",
        **{key: rule[key] for key in ("for", "labels", "annotations")},
    }


def _dashboard() -> Json:
    source = {"type": "prometheus", "uid": "${datasource}"}

    def panel(kind: str, title: str, box: tuple[int, ...], target: Json, look: Json) -> Json:
        return {
            "type": kind,
            "title": title,
            "gridPos": dict(zip("xywh", box, strict=True)),
            "datasource": source,
            "targets": [{"refId": "A", **target}],
            "fieldConfig": {"defaults": look},
        }

    panels = []
    for n, (title, expr, is_bad) in enumerate(_STATS):
        steps = [{"color": "text", "value": None}, *[{"color": "red", "value": 1}] * is_bad]
        look = {"thresholds": {"mode": "absolute", "steps": steps}}
        panels.append(panel("stat", title, (6 * n, 0, 6, 4), {"expr": expr, "instant": True}, look))
    for n, (title, unit, label, expr) in enumerate(_GRAPHS):
        box, target = (
            (n % 2 * 12, 4 + n // 2 * 8, 12, 8),
            {"expr": expr, "legendFormat": "{{" + label + "}}"},
        )
        panels.append(panel("timeseries", title, box, target, {"unit": unit, "min": 0}))
    service = {"name": "service", "type": "query", "datasource": source, "refresh": 2}
    service |= {"query": "label_values(stalldog_worker_info, service)", "multi": True}
    service |= {"includeAll": True, "allValue": ".*"}
    return {
        "uid": "stalldog",
        "title": "Stalldog",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {
            "list": [{"name": "datasource", "type": "datasource", "query": "prometheus"}, service]
        },
        "panels": [{"id": n, **it} for n, it in enumerate(panels, 1)],
    }


if __name__ == "__main__":
    for name, content in files().items():
        (HERE / "grafana" / name).write_text(content)
