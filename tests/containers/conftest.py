import pytest

from support.waiting import eventually


@pytest.fixture
def watch(stack, site):
    """Starts a watchdog outside the engine, on this test's containers, and lets it see them.

    A private engine's addresses are not its own out here. Give it no container to ask over HTTP.
    """

    def start(*flags, sees, mode="restart", **variables):
        variables = {"DOCKER_HOST": site.engine.host, "WATCHDOG_REDIS": None, **variables}
        own = ("--docker", "--project", site.project, "--mode", mode)
        watchdog = stack.watchdog(*own, *flags, **variables)
        healthy = "Docker says healthy"
        eventually(lambda: [it.text for it in watchdog.replicas.values()].count(healthy) == sees)
        return watchdog

    return start
