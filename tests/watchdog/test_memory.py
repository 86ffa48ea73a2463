"""What the watchdog leaves unloaded. How much memory that saves is for the benchmarks to show."""

import subprocess
import sys

LOADS_ITS_LIBRARIES = """
import sys
from stalldog.process.memory import put_off_unused_imports

put_off_unused_imports()
import docker, httpx, redis, requests

redis.Redis(), httpx.Client()
print(*sys.modules)

answer = requests.Response()
answer._content = "Сторож перезапустил зависшую реплику, и задания снова идут.".encode("cp1251")
assert answer.text.startswith("Сторож"), answer.text
from redis.asyncio import Redis
assert not hasattr(redis.asyncio, "no_such_name")
"""


def test_the_parts_of_libraries_that_it_does_not_use_load_only_when_asked_for():
    command = [sys.executable, "-W", "error", "-c", LOADS_ITS_LIBRARIES]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loaded = set(done.stdout.split())
    assert {"redis.client", "httpx._client", "requests.sessions"} <= loaded
    assert not loaded & {"rich", "click", "redis.asyncio.client", "charset_normalizer.api"}
