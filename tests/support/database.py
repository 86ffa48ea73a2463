"""Roles, locks and a pooler for a test's database."""

import os
import secrets
import shutil
import tempfile
from pathlib import Path

import psycopg

from support.net import reserve_port
from support.waiting import eventually


def execute(stack, *statement):
    with psycopg.connect(stack.database_url, autocommit=True) as connection:
        connection.execute(*statement)


def role_url(stack):
    """The test's database, as a new role that has no powers over the server."""
    role = f"app_{secrets.token_hex(4)}"
    execute(stack, f"CREATE ROLE {role} LOGIN; GRANT ALL ON SCHEMA public TO {role}")
    execute(stack, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    return stack.database_url.replace("postgres@", f"{role}@")


def transaction(stack, statement):
    """A migration that has got this far, until the returned connection is closed."""
    connection = stack.closing(psycopg.connect(stack.database_url, application_name="migrate"))
    connection.execute(statement)
    return connection


def pgbouncer(stack, tls=None):
    """The URL of the test's database through a real PgBouncer."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)  # It refuses to run as root.
    port, name = reserve_port(), stack.database_url.rpartition("/")[2]
    lines = [
        *(
            "[databases]",
            f"{name} = host=127.0.0.1 port={stack.postgres_server.port} user=postgres",
        ),
        *("[pgbouncer]", "listen_addr = 127.0.0.1", f"listen_port = {port}", "auth_type = trust"),
        f"auth_file = {folder / 'users'}",
        *("unix_socket_dir =", *(["user = nobody"] if os.geteuid() == 0 else [])),
    ]
    for option, path in zip(("cert", "key"), tls or (), strict=False):
        Path(shutil.copy(path, folder)).chmod(0o644)
        lines += [f"client_tls_{option}_file = {folder / path.name}", "client_tls_sslmode = allow"]
    (folder / "users").write_text('"postgres" ""\n')
    (folder / "pgbouncer.ini").write_text("\n".join([*lines, ""]))
    process = stack.start("pgbouncer", ["pgbouncer", folder / "pgbouncer.ini"])
    eventually(lambda: "process up" in process.log)
    return f"postgresql://postgres@127.0.0.1:{port}/{name}"
