"""`watchdog init`: writes a Compose override that adds the watchdog and attaches the workers."""

from pathlib import Path
from typing import Annotated

import typer


def init(
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--file",
            "-f",
            metavar="COMPOSE_FILE",
            help="As for Compose. With -, it reads the output of `docker compose config`.",
        ),
    ] = None,
    services: Annotated[
        list[str] | None,
        typer.Option("--service", metavar="NAME", help="Attach this service, and guess no other."),
    ] = None,
    env_files: Annotated[
        list[Path] | None, typer.Option("--env-file", metavar="FILE", help="As for Compose.")
    ] = None,
    profiles: Annotated[
        list[str] | None, typer.Option("--profile", metavar="NAME", help="As for Compose.")
    ] = None,
    project_name: Annotated[
        str | None, typer.Option("--project-name", "-p", metavar="NAME", help="As for Compose.")
    ] = None,
    image: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="A Stalldog image that you have. Else Compose builds one."
        ),
    ] = None,
) -> None:
    """Write compose.stalldog.yaml, which adds the watchdog and attaches your workers.

    It edits none of your files, and copies no secret.
    """
    from .compose import Compose
    from .files import write_all
    from .override import Override
    from .project import pull_images, read_project
    from .report import print_report
    from .workers import find_workers

    compose = Compose.find(files or [], env_files or [], profiles or [], project_name)
    project = read_project(compose, services or [])
    pull_images(project, [it.service for it in find_workers(project, services or [])[0]])
    workers, passed_over = find_workers(project, services or [])
    override = Override(project, workers, image)
    write_all(compose.folder, override.files)
    print_report(project, override, passed_over)
