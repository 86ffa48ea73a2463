"""The examples in the release's docs run on today's packages."""

import re
import shlex

import psycopg
import pytest

from release.polling import eventually


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def test_the_released_example_of_the_job_library_runs(stack, release, today):
    app, script = blocks(release.page("jobs.md"), "python")
    (stack.folder / "tasks.py").write_text(app)
    stack.worker(app="tasks:app")
    today.run(stack, "python", "-c", script, REDIS_URL=stack.redis_server.url)


@pytest.mark.parametrize("name", ["bullmq-python.md", "celery.md", "rq.md", "loop.md"])
def test_a_released_example_of_an_adapter_reports_its_fetches(stack, release, today, name):
    page, variables = release.page(name), {"BROKER_URL": stack.redis_server.url}
    source = blocks(page, "python")[0]
    (stack.folder / source.partition("\n")[0].removeprefix("# ")).write_text(source)
    words = shlex.split(blocks(page, "sh")[0].replace("$BROKER_URL", variables["BROKER_URL"]))
    if "DATABASE_URL" in source:
        variables["DATABASE_URL"] = stack.database_url
        with psycopg.connect(stack.database_url) as connection:
            connection.execute("CREATE TABLE reports (id int, seconds real)")

    worker = stack.worker(command=today.command(*words), REDIS_URL=None, **variables)

    eventually(lambda: worker.consumer("reports").get("fetch_silence_s") is not None)
    dependency = "postgres" if "DATABASE_URL" in variables else "redis"
    eventually(lambda: worker.health["shared"]["dependencies"].get(dependency, {}).get("ok"))
