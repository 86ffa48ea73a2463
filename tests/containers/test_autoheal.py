"""The drop-in, and the Compose examples in its docs page and use-docker-health-check.md."""

import json
import re

import pytest
import yaml

from support.containers import PLAIN_IMAGE, SICKLY, Compose
from support.engine import ROOT
from support.net import Inbox
from support.socket_proxy import SocketProxy
from support.waiting import eventually


@pytest.mark.parametrize(
    ("page", "healer"),
    [("how-to/replace-autoheal", "autoheal"), ("how-to/use-docker-health-check", "watchdog")],
)
def test_the_example_in_the_docs_heals_its_container(site, tmp_path, page, healer):
    text = (ROOT / f"docs/{page}.md").read_text()
    example = re.search(r"<!-- compose -->\n```yaml\n(.*?)```", text, re.S)[1]
    example = example.replace("- /var/run/docker.sock:", f"- {site.engine.socket}:")
    document = yaml.safe_load(example)
    for name, service in document["services"].items():
        if name == healer:
            service["image"] = site.image + ("-autoheal" if name == "autoheal" else "")
            service["read_only"] = True
            # The drop-in would also heal the containers of other tests on this engine.
            service["environment"]["WATCHDOG_PROJECT"] = "${COMPOSE_PROJECT_NAME}"
        else:
            service |= {"image": PLAIN_IMAGE, "command": ["sh", "-c", SICKLY]}
    file = tmp_path / "compose.json"
    file.write_text(json.dumps(document))
    stranger = site.checked("stranger")

    with Compose(site.engine, site.image, tmp_path, file) as compose:
        compose.start()
        (watchdog,), (api,) = compose.service(healer), compose.service("api")
        watchdog.logs(f"{api.name} is well")
        started_at = api.started_at
        api.sicken()
        watchdog.logs("waiting to see the new process")
        assert api.started_at != started_at
        assert stranger.name not in watchdog.log
        if healer == "autoheal":
            has_a_health_check_and_leaves_itself_out(watchdog, api)


def has_a_health_check_and_leaves_itself_out(autoheal, api):
    assert autoheal.state["Health"]["Status"] == "healthy"
    _, check = autoheal.handle.attrs["Config"]["Healthcheck"]["Test"]
    elsewhere = {"WATCHDOG_LISTEN": "0.0.0.0:4999"}
    assert autoheal.handle.exec_run(["sh", "-c", check], environment=elsewhere).exit_code == 1
    status = autoheal.status()
    assert [it["replica"] for it in status["replicas"]] == [api.name]
    assert status["dependencies"] == []


def test_autoheals_variables_labels_bodies_and_script(stack, site):
    proxy, apprise = stack.closing(SocketProxy(site.engine)), stack.closing(Inbox())
    (stack.folder / "after").write_text('echo "$@" > arguments')
    (stack.folder / "after").chmod(0o755)
    opt_in = site.project
    chosen = site.checked("chosen", {opt_in: "TRUE", "autoheal.stop.timeout": "7"})
    opted_out = site.checked("out", {opt_in: "true", "autoheal": "false"})
    mistyped = site.checked("typo", {opt_in: "ture"})
    others = [opted_out, mistyped, site.checked("unlabelled", {})]
    before = [it.started_at for it in others]
    watchdog = stack.watchdog(
        WATCHDOG_REDIS=None,
        WATCHDOG_WEBHOOK=None,
        WATCHDOG_PROJECT=site.project,  # Other tests' containers are on this engine too.
        AUTOHEAL_CONTAINER_LABEL=opt_in,
        DOCKER_SOCK=proxy.host,
        WEBHOOK_URL=stack.inbox.url,
        APPRISE_URL=apprise.url,
        POST_RESTART_SCRIPT="./after first",
    )
    eventually(lambda: "cannot use 'ture'" in str(stack.inbox.alerts))
    assert set(watchdog.replicas) == {chosen.name, mistyped.name}
    for container in (*others, chosen):
        container.sicken()

    eventually(lambda: len(stack.inbox.alerts) == len(apprise.alerts) == 3)
    assert [it.started_at for it in others] == before
    assert f"POST /containers/{chosen.id}/restart?t=7" in [
        re.sub("/v[0-9.]+", "", it) for it in proxy.calls
    ]
    assert all(set(body) == {"content"} for body in stack.inbox.alerts)
    assert apprise.alerts == [
        {"title": "Autoheal", "body": it["content"]} for it in stack.inbox.alerts
    ]
    arguments = (stack.folder / "arguments").read_text().split()
    assert arguments == ["first", f"/{chosen.name}", chosen.id[:12], "running", "7"]
