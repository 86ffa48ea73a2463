"""Any container with a Docker health check, and the dependencies that can be declared for it."""

from support.containers import BY_DOCKER
from support.net import HttpStub
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout


def test_only_a_container_that_opts_in_is_healed_and_without_waiting_for_a_round(
    stack, site, watch
):
    opted_in = site.checked("app")
    no_contract = site.checked("plain", {"watchdog.enable": "true"})
    mistyped = site.checked("typo", {**BY_DOCKER, "watchdog.mode": "restrat"})
    no_check = site.checked("unchecked", healthcheck={"test": ["NONE"]})
    others = [no_contract, mistyped, no_check]
    before = [it.started_at for it in (opted_in, *others)]
    watchdog = watch("--interval", "1h", sees=1)
    for container in (*others, opted_in):
        container.sicken()

    eventually(lambda: opted_in.started_at != before[0])
    (alert,) = eventually(lambda: stack.inbox.alerts)
    assert (alert["kind"], alert["reason"]) == ("replica_stalled", "docker_unhealthy")
    assert watchdog.heals[0]["stop_s"] == 10
    assert [it.started_at for it in others] == before[1:]
    assert "label watchdog.mode: cannot use 'restrat'" in watchdog.replicas[mistyped.name].text
    assert "has none" in watchdog.replicas[no_check.name].text


def test_unpausing_is_not_mistaken_for_a_failed_check(stack, site, watch):
    slow = {"test": "true", "interval": 4 * 10**9, "retries": 1}
    container = site.checked("app", healthcheck=slow)
    eventually(lambda: container.state["Health"]["Status"] == "healthy")
    container.pause()
    container.handle.unpause()
    odd_status = {"docker": "unhealthy", "podman": "reset"}[site.engine.program]
    assert container.state["Health"]["Status"] == odd_status
    assert watch(sees=1).heals == []
    assert stack.inbox.alerts == []


def test_each_kind_of_dependency_holds_its_own_service_and_never_itself(stack, site, watch):
    answer = [200]
    api = stack.closing(HttpStub(lambda request: request.reply(answer[0])))
    database = site.checked("db", test="test ! -e /tmp/down")
    needs = {
        "tcp": {"watchdog.depends": f"tcp://127.0.0.1:{stack.redis_server.port}"},
        "http": {"watchdog.depends": f"{api.url}/up?token=hunter2"},
        "declared": {"watchdog.depends": "container:db"},
        "hinted": {"com.docker.compose.depends_on": "db:service_healthy:false"},
    }
    held = [site.checked(name, {**BY_DOCKER, **labels}) for name, labels in needs.items()]
    before = [it.started_at for it in held]
    watchdog = watch("--budget", "1", sees=5)
    stack.redis_server.stop()
    answer[0] = 503
    database.exec("touch", "/tmp/down")
    eventually(lambda: [watchdog.verdicts[it.name] for it in held] == ["held"] * 4)
    for container in held:
        container.sicken()

    eventually(lambda: watchdog.heal_story == [f"restart {database.name} failed"])
    throughout(LONGER_THAN_A_STALL_S, lambda: len(watchdog.heals) == 1)
    assert len(stack.inbox.find("firing", "dependency_down")) == 3
    assert "hunter2" not in watchdog.log

    # Those that get well with their dependency are left alone. The one that does not is healed.
    answer[0] = 200
    database.exec("rm", "/tmp/down")
    stack.redis_server.start()
    for container in held[1:]:
        container.exec("rm", "/tmp/sick")
    eventually(lambda: watchdog.heal_story[1:] == [f"restart {held[0].name} cured"])
    assert [it.started_at for it in held[1:]] == before[1:]


def test_the_outage_hold_does_not_shield_redis_itself(stack, site, watch):
    app, redis = site.checked("app"), site.checked("redis")
    watchdog = watch(sees=2, WATCHDOG_REDIS=stack.redis_server.url)
    stack.redis_server.stop()
    eventually(lambda: watchdog.verdicts[app.name] == "held")
    app.sicken()
    redis.sicken()
    eventually(lambda: watchdog.heal_story == [f"restart {redis.name} cured"])


def test_services_of_one_name_in_two_projects_are_two_services(site):
    for number, project in enumerate(("shop", "blog")):
        site.checked(f"web-{number}", {site.project: "true", "com.docker.compose.project": project})
    variables = {"AUTOHEAL_CONTAINER_LABEL": site.project, "WATCHDOG_REDIS": ""}
    # It sees every test's containers, so it only alerts, and asks them from inside the engine.
    watchdog = site.watchdog("alert-only", environment=variables)
    for number in 0, 1:
        watchdog.logs(f"{site.project}-web-{number} is ")
    eventually(
        lambda: {"shop/web", "blog/web"} <= {it["service"] for it in watchdog.status()["replicas"]}
    )
