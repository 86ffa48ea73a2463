"""Handlers that use Postgres in the usual ways. As a script, it is a loop that polls a table."""

import functools
import os
import time
from pathlib import Path

import psycopg

from stalldog_agent.loop import watch
from stalldog_worker import App

URL = os.environ.get("APP_DATABASE_URL") or os.environ["DATABASE_URL"]
app = App()


@functools.cache
def kept():
    return psycopg.connect(URL, autocommit=True)


@app.task(queue="store")
def on_a_kept_connection(job):
    kept().execute("SELECT 1")


@app.task(queue="store", timeout="2.5s")
async def insert(job):
    async with await psycopg.AsyncConnection.connect(URL) as connection:
        await connection.execute("INSERT INTO inbox VALUES (1)")


@app.task(queue="store", timeout="2.5s")
def insert_in_a_thread(job):
    with psycopg.connect(URL) as connection:
        connection.execute("INSERT INTO inbox VALUES (1)")


@app.task(queue="store")
def take_turns(job):
    with psycopg.connect(URL) as connection:
        connection.execute("UPDATE inbox SET id = id")
        time.sleep(2)
    raise ValueError("a bug of its own")


if __name__ == "__main__":
    with watch("inbox", fetch_every="0.5s") as loop:
        while loop.running:
            kept().execute("DELETE FROM inbox")
            loop.fetched()
            if (order := Path(f"order-{os.environ['REPLICA_ID']}")).exists():
                statement = order.read_text()
                order.unlink()
                kept().execute(statement)
                time.sleep(600)
            time.sleep(0.2)
