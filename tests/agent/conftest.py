import textwrap

import pytest

from support.adapters import PYTHONS, app_bin


@pytest.fixture(params=PYTHONS)
def programs(request):
    """The `bin` of an environment that has queue libraries, and of ours only the agent."""
    return app_bin(request.param)


@pytest.fixture
def app(stack, programs):
    """Starts a worker from its source, with no Redis unless it is given one."""

    def start(*sources, flags=(), **options):
        (stack.folder / "app.py").write_text("".join(map(textwrap.dedent, sources)))
        command = [programs / "python", *flags, "app.py"]
        return stack.worker(command=command, **{"REDIS_URL": None, **options})

    return start
