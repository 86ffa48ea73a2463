import re

PROGRAM = """
import apprise, importlib, os, pkgutil, re, stalldog, stalldog_agent, stalldog_worker

for package in (stalldog, stalldog_agent, stalldog_worker):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not re.search(r"celery|kombu|pika|dramatiq|\\.rq($|_)|__main__", module.name):
            importlib.import_module(module.name)
print("apprise:", apprise.Apprise().add("json://localhost"))
print("read-only:", bool(os.statvfs("/").f_flag & os.ST_RDONLY))
print(open("/proc/self/status").read(), flush=True)
os.execvp("watchdog", ["watchdog", "--help"])
"""


def test_the_trimmed_image_works_read_only_with_no_capabilities(site):
    container = site.run("all", ["python", "-c", PROGRAM], read_only=True, cap_drop=["ALL"])

    assert container.handle.wait()["StatusCode"] == 0, container.log
    said = container.log
    for line in ("apprise: True", "read-only: True", "CapBnd:\t0000000000000000", "Uid:\t10001"):
        assert line in said
    assert "policy" in said


def test_neither_a_worker_nor_the_watchdog_compiles_a_module_as_it_starts(site):
    traced = {"PYTHONVERBOSE": "1"}
    worker = site.worker(app="lanes_app:app", environment=traced)
    watchdog = site.watchdog("auto", environment=traced)
    watchdog.logs(" is well")

    for container in worker, watchdog:
        sources = re.findall(r"# code object from '?(\S+\.pyc?)", container.log)
        assert len(sources) > 100
        assert [it for it in sources if it.endswith(".py") and not it.startswith("/apps/")] == []
