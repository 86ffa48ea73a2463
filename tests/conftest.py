import fcntl
import os
import secrets
import shutil
import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from stalldog.cli.demo.servers import PostgresServer  # noqa: E402
from support.containers import PLAIN_IMAGE, Compose, Site  # noqa: E402
from support.engine import Engine, NoEngine, PrivateEngine, find_engine  # noqa: E402
from support.net import reserve_port  # noqa: E402
from support.stack import Stack  # noqa: E402
from support.waiting import eventually  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Under `nohup` or `&` these are ignored. A child inherits that, and does not inherit a handler.
for number in signal.SIGHUP, signal.SIGINT:
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

# The first process sets it, and pytest-xdist's workers inherit it.
RUN = os.environ.setdefault("STALLDOG_TEST_RUN", secrets.token_hex(3))
RUN_FOLDER = Path(tempfile.gettempdir(), f"stalldog-{RUN}")
KEPT_ENGINE = os.environ.get("STALLDOG_TEST_ENGINE")
"""A short path. The private engine there is left running, which saves a minute on the next run."""
IMAGE = f"stalldog-test:{RUN}"
LONG_IN_DOCKER = {"test_operators", "test_stack", "test_js_containers"}
ONLY_COMPUTE = {"test_install", "test_simulation", "test_init", "test_js_package", "test_decoder"}
IN_DOCKER_AT_ONCE = 4
"""With more on two cores, their containers starve each other and look frozen."""
NO_ENGINE = "NO DOCKER ENGINE"


@pytest.fixture(scope="session")
def get_postgres():
    """One server for each test process, made on first use. A test may stop it."""
    with ExitStack() as cleanup:
        servers = []

        def get():
            if not servers:
                folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
                servers.append(PostgresServer(folder, reserve_port()))
                cleanup.callback(servers[0].stop)
            if servers[0].process is None:
                servers[0].start()
            return servers[0]

        yield get


@pytest.fixture
def stack(tmp_path, get_postgres):
    with Stack(tmp_path, get_postgres) as stack:
        yield stack
        _print_logs(stack.processes)


@pytest.fixture(scope="session")
def engine():
    RUN_FOLDER.mkdir(exist_ok=True)
    with (RUN_FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            engine = find_engine(KEPT_ENGINE or RUN_FOLDER / "engine")
            assert engine.compose
        except NoEngine as error:
            pytest.skip(f"{NO_ENGINE}: {error}")
        if not engine.client.images.list(IMAGE):
            (RUN_FOLDER / "host").write_text(engine.host)
            engine.add_base_images()
            engine.client.images.get("redis:7").tag(PLAIN_IMAGE)  # For its shell alone.
            engine.build_image(IMAGE)
    return engine


@pytest.fixture
def turn(engine):
    """Waits in line for one of the places that the Docker tests share."""
    with ExitStack() as files:
        line, *places = (
            files.enter_context((RUN_FOLDER / f"turn-{number}").open("w"))
            for number in range(IN_DOCKER_AT_ONCE + 1)
        )

        def take(place):
            with suppress(BlockingIOError):
                fcntl.flock(place, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True

        fcntl.flock(line, fcntl.LOCK_EX)
        eventually(lambda: any(map(take, places)), timeout_s=600, every_s=0.2)
        line.close()
        yield


@pytest.fixture
def site(engine, turn):
    with Site(engine, IMAGE) as site:
        yield site
        _print_logs(site.containers)


@pytest.fixture
def compose(engine, turn, tmp_path):
    with Compose(engine, IMAGE, tmp_path) as compose:
        yield compose
        _print_logs(compose.containers)


def _print_logs(sources):
    """pytest shows these when the test has failed."""
    for source in sources:
        try:
            print(f"----- {source.name}\n{source.log[-8000:]}")
        except OSError as error:
            print(f"----- {source.name}: {error}")


def pytest_collection_modifyitems(items):
    for item in items:
        if "engine" in item.fixturenames:
            item.add_marker(pytest.mark.docker)
    # All containers together get no more of a busy core than one process does. So the Docker tests
    # come last, but for one that has the images built while the others run.
    in_docker = [item for item in items if "engine" in item.fixturenames]
    longest_first = sorted(in_docker[1:], key=lambda item: item.path.stem not in LONG_IN_DOCKER)
    others = [item for item in items if item not in in_docker]
    # They leave half of the cores idle, so the tests that only compute are dealt out among them.
    fillers = [item for item in others if item.path.stem in ONLY_COMPUTE]
    count = max(1, len(longest_first) // 2)
    for number, item in enumerate(reversed(fillers)):
        longest_first.insert(number * count // len(fillers) + number, item)
    items[:] = in_docker[:1] + [item for item in others if item not in fillers] + longest_first


def pytest_unconfigure(config):
    if hasattr(config, "workerinput") or not RUN_FOLDER.exists():
        return
    if (RUN_FOLDER / "engine").exists():
        PrivateEngine(RUN_FOLDER / "engine").remove()
    elif (RUN_FOLDER / "host").exists():
        engine = Engine((RUN_FOLDER / "host").read_text())
        images = [IMAGE, f"{IMAGE}-autoheal", *([] if KEPT_ENGINE else [PLAIN_IMAGE])]
        engine.run("docker", "image", "rm", "--no-prune", *images, check=False)
    shutil.rmtree(RUN_FOLDER)


def pytest_terminal_summary(terminalreporter):
    skips = [str(it.longrepr[2]) for it in terminalreporter.stats.get("skipped", [])]
    if reasons := [reason for reason in skips if NO_ENGINE in reason]:
        terminalreporter.section(f"{len(reasons)} DOCKER TESTS DID NOT RUN", "!", red=True)
        terminalreporter.line(reasons[0], red=True, bold=True)
