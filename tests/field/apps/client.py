"""A user of each app, through its HTTP API. It runs in a container on the app's network.

python client.py APP prepare
python client.py APP square NUMBER      prints what the app's worker makes of it
"""

import json
import sys
import time
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, Request, build_opener

opener = build_opener(HTTPCookieProcessor(CookieJar()))


def call(url, body=None, **headers):
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {"Content-Type": "application/json", **headers})
    with opener.open(request, timeout=180) as response:
        return json.load(response)


def until(condition):
    deadline, problem = time.monotonic() + 240, None
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except (OSError, ValueError) as error:
            problem = error.read() if hasattr(error, "read") else error
        time.sleep(0.25)
    sys.exit(f"gave up: {problem}")


class Superset:
    """An asynchronous query in SQL Lab."""

    def __init__(self):
        login = {"username": "admin", "password": "admin", "provider": "db"}
        self.token = ""
        self.token = until(lambda: self.api("security/login", login))["access_token"]

    def api(self, path, body=None):
        return call(f"http://web:8088/api/v1/{path}", body, Authorization=f"Bearer {self.token}")

    def prepare(self):
        address = "postgresql://postgres:throwaway@postgres/postgres"
        database = {"database_name": "shop", "sqlalchemy_uri": address, "allow_run_async": True}
        until(lambda: self.api("database/", database))

    def square(self, number):
        query = {"database_id": 1, "runAsync": True, "sql": f"SELECT {number} * {number} AS square"}
        asked = self.api("sqllab/execute/", query)["query"]
        key = until(lambda: self.api(f"query/{asked['queryId']}")["result"]["results_key"])
        return self.api(f"sqllab/results/?q=(key:'{key}')")["data"][0]["square"]


class N8n:
    """A workflow that a webhook starts, and that answers with its last node's data."""

    def prepare(self):
        owner = {"email": "a@example.com", "firstName": "A", "lastName": "B"}
        until(lambda: call("http://web:5678/rest/owner/setup", owner | {"password": "Throwaway1"}))
        hook = {"path": "square", "httpMethod": "POST", "responseMode": "lastNode"}
        formula = {"mode": "raw", "jsonOutput": '={"square": {{ $json.body.number ** 2 }} }'}
        nodes = [
            {"name": "Ask", "type": "n8n-nodes-base.webhook", "typeVersion": 2, "parameters": hook},
            {
                "name": "Set",
                "type": "n8n-nodes-base.set",
                "typeVersion": 3.4,
                "parameters": formula,
            },
        ]
        workflow = {
            "name": "Square",
            "nodes": [node | {"id": node["name"], "position": [0, 0]} for node in nodes],
            "connections": {"Ask": {"main": [[{"node": "Set", "type": "main", "index": 0}]]}},
        }
        made = call("http://web:5678/rest/workflows", workflow)["data"]
        activate = f"http://web:5678/rest/workflows/{made['id']}/activate"
        call(activate, {"versionId": made["versionId"]})

    def square(self, number):
        return until(lambda: call("http://web:5678/webhook/square", {"number": number}))["square"]


class Nestjs:
    def prepare(self):
        until(lambda: call("http://web:3000/squares/0") == {})

    def square(self, number):
        job = call(f"http://web:3000/squares/{number}", {})["id"]
        return until(lambda: call(f"http://web:3000/squares/{job}").get("square"))


if __name__ == "__main__":
    _, app, action, *numbers = sys.argv
    client = {"superset": Superset, "n8n": N8n, "nestjs": Nestjs}[app]()
    print(getattr(client, action)(*map(int, numbers)))
