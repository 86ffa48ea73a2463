"""Stores document edits in Postgres. Run it with `stalldog-worker stalldog_example.app:app`."""

import asyncio
import os
from typing import Any

import psycopg
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from stalldog_agent.urls import as_postgres_url
from stalldog_agent.values import setting, variable
from stalldog_worker import App, ConfigError, Job

from . import parking

SCHEMA = """
    SELECT pg_advisory_xact_lock(hashtext('edits'));
    CREATE TABLE IF NOT EXISTS edits (
        document  text NOT NULL,
        revision  bigint NOT NULL,
        text      text NOT NULL,
        stored_at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (document, revision)
    )
"""
# Delivery is at least once, so storing an edit twice must be the same as storing it once.
INSERT = """
    INSERT INTO edits (document, revision, text) VALUES (%(document)s, %(revision)s, %(text)s)
    ON CONFLICT DO NOTHING
"""

if not (given_url := variable(os.environ, "DATABASE_URL")):
    raise ConfigError("DATABASE_URL is not set; the example stores its edits in Postgres")
database_url = setting("DATABASE_URL", as_postgres_url, given_url)
idle_connections: list[psycopg.AsyncConnection] = []

app = App(concurrency=int(os.environ.get("CONCURRENCY", "10")))
parking.install()


@app.task(queue="store", timeout="30s", attempts=5)
async def save(job: Job) -> None:
    await asyncio.sleep(job.data.get("work_s", 0))  # Where a real app would merge the edit.
    await store(job.data)


@retry(
    retry=retry_if_exception_type(psycopg.OperationalError),
    stop=stop_after_attempt(2),
    reraise=True,
)
async def store(edit: dict[str, Any]) -> None:
    """Tries twice, because a kept connection may date from before a restart of Postgres."""
    connection = idle_connections.pop() if idle_connections else await connect()
    try:
        await connection.execute(INSERT, edit)
    except BaseException:
        await connection.close()
        while idle_connections:
            await idle_connections.pop().close()
        raise
    idle_connections.append(connection)


async def connect() -> psycopg.AsyncConnection:
    connection = await psycopg.AsyncConnection.connect(
        database_url, autocommit=True, connect_timeout=5
    )
    await connection.execute(SCHEMA)
    return connection
