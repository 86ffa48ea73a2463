"""`watchdog init`, with Compose's real parser and no engine."""

import io
import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path
from textwrap import dedent

import pytest
import yaml

from stalldog.cli import main
from stalldog.config import load
from support.engine import PATH
from support.stack import outside_environment

OVERRIDE = Path("compose.stalldog.yaml")
SIMPLE = "services: {worker: {image: shop, command: rq worker}}"
LOADER = "--require /stalldog-loader/attach.cjs"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(dedent(text))


class Outcome:
    def __init__(self, code, said, complaint):
        self.code, self.said, self.complaint = code, said, complaint

    @property
    def command(self):
        return shlex.split(re.search(r"(.*) up -d", self.said)[1])

    @property
    def files(self):
        return self.command[self.command.index("-f") :][1::2]

    def merged(self):
        """The services, as the command that it printed would run them."""
        done = subprocess.run([*self.command, "config", "--format", "json"], capture_output=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.replace(b"$$", b"$"))["services"]

    def note(self, service):
        return " ".join(re.findall(rf"(?m)^- (?:\S+, )*{service}(?:, \S+)*: (.*)", self.said))


def watchdog_config(services, name="watchdog"):
    return load({}, services[name]["environment"])


def attached():
    return set(yaml.safe_load(OVERRIDE.read_text())["services"]) - {"watchdog"}


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    """In this process, since starting Python would double what each test costs."""
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path / "shop")
    for name in os.environ.keys() - outside_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", PATH)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")

    def run(*options, code=0, image=("--image", "stalldog:local")):
        monkeypatch.setattr(sys, "argv", ["watchdog", "init", *image, *options])
        with pytest.raises(SystemExit) as ended:
            main()
        outcome = Outcome(ended.value.code or 0, *capsys.readouterr())
        assert outcome.code == code, outcome.complaint
        if code:
            assert outcome.said == ""
            assert len(outcome.complaint.splitlines()) == 1
        written = OVERRIDE.read_text() if OVERRIDE.exists() else ""
        assert "hunter2" not in outcome.said + outcome.complaint + written
        return outcome

    return run


def test_it_tells_workers_from_what_only_looks_like_them(init):
    write("Dockerfile", 'FROM node:22\nCMD ["./start", "consumer"]')
    write(
        "compose.yaml",
        """
        services:
          celery: {image: shop, command: celery -A shop worker --beat}
          rq: {image: shop, entrypoint: [python, manage.py], command: rqworker high}
          both: {image: shop, command: sh -c 'gunicorn shop & yarn worker:prod'}
          monitor: {image: acme/dashboard, command: npm run worker}
          built: {build: .}
          by-role: {image: langgenius/dify-api, environment: {MODE: worker}}
          mail_worker: {image: shop}
          by-image: {image: "registry.example.com:5000/shop/worker:2"}
          webserver: {image: "ghcr.io/paperless-ngx/paperless-ngx:latest"}

          web: {image: shop, command: gunicorn --workers 4 -k uvicorn.workers.UvicornWorker shop}
          api: {image: shop, command: node api.js --workers=4, environment: {WORKER_COUNT: 2}}
          worker-beat: {image: shop, command: celery -A shop.worker beat}
          clock: {image: shop, command: celery -A shop.worker beat}
          celery-2: {image: shop, environment: {MODE: beat}}
          flower: {image: mher/flower, command: celery --broker=redis://queue flower}
          n8n-worker-runner: {image: n8nio/runners}
          queue: {image: "redis:7"}
          migrate: {image: shop, command: python manage.py migrate}
          jobs: {image: shop}
          after: {image: shop, depends_on: {jobs: {condition: service_completed_successfully}}}
          once: {image: shop, command: rq worker --burst}
          ruby-worker: {image: shop, command: bundle exec sidekiq}
          spare-worker: {image: shop, deploy: {replicas: 0}}
          gpu-worker: {image: shop, profiles: [gpu]}
          lone-worker: {image: shop, network_mode: none}
        """,
    )
    before = Path("compose.yaml").read_bytes()

    done = init()

    languages = dict(re.findall(r"(?m)^(\S+) +(?:command|name|image|variables) +(\w+)", done.said))
    assert languages == {
        **dict.fromkeys(("celery", "rq", "by-role", "webserver"), "Python"),
        **dict.fromkeys(("both", "built", "monitor"), "Node"),
        **dict.fromkeys(("mail_worker", "by-image"), "unknown"),
    }
    assert attached() == set(languages)
    for name in "jobs", "once", "ruby-worker", "spare-worker", "gpu-worker", "lone-worker":
        assert "looks like a worker, and is left alone" in done.note(name)
    assert "No engine answers" in done.said
    assert "If that sets PYTHONPATH, the override replaces" in done.note("celery")
    assert Path("compose.yaml").read_bytes() == before

    services = done.merged()
    config = watchdog_config(services)
    assert {target.service for target in config.target} == set(languages)
    assert (config.mode, config.docker) == ("alert-only", False)
    assert {"PYTHONPATH", "NODE_OPTIONS"} < services["mail_worker"]["environment"].keys()
    assert not any("watchdog" in it.get("depends_on", {}) for it in services.values())


def test_service_overrules_it_and_turns_a_profile_on(init):
    write(
        "compose.yaml",
        """
        services:
          worker: {image: shop}
          app: {image: shop}
          gpu: {image: shop, profiles: [big]}
        """,
    )
    done = init("--service", "app", "--service", "gpu")

    assert attached() == {"app", "gpu"}
    assert done.merged()["gpu"]["environment"]["WATCHDOG_SERVICE"] == "gpu"


def test_it_reads_all_that_compose_reads_and_names_each_file_in_the_command(init):
    write(".env", "ROLE=worker\nCOMPOSE_PROFILES=jobs\nEXTRA=/outer")
    write("base.yaml", "services: {base: {image: shop, stop_grace_period: 90s}}")
    write("mail.env", "PYTHONPATH=/app:/app/lib")
    write("part/.env", "INNER=/inner")
    write(
        "part/compose.yaml",
        "services: {sms: {image: shop, command: rq worker, environment: {PYTHONPATH: $INNER}}}",
    )
    write(
        "docker-compose.yml",
        """
        include: [part/compose.yaml]
        x-shared: &shared {env_file: mail.env, profiles: [jobs]}
        services:
          mail:
            <<: *shared
            extends: {file: base.yaml, service: base}
            command: celery ${ROLE}
        """,
    )
    write("docker-compose.override.yml", "services: {mail: {restart: always}}")

    done = init()

    assert done.files == ["docker-compose.yml", "docker-compose.override.yml", str(OVERRIDE)]
    mail, sms = (done.merged()[name] for name in ("mail", "sms"))
    assert mail["environment"]["PYTHONPATH"] == "/stalldog/python:/app:/app/lib"
    assert mail["environment"]["WATCHDOG_STOP_GRACE"] == "1m30s"
    assert mail["restart"] == "always"
    assert sms["environment"]["PYTHONPATH"] == "/stalldog/python:/inner"


def test_it_follows_compose_file_and_writes_beside_the_first_file(init):
    write("my stack/a.yaml", SIMPLE)
    write("b.yaml", "services: {worker: {restart: $POLICY}}")
    write(".env", f"POLICY=always\nCOMPOSE_FILE='my stack/a.yaml:b.yaml:my stack/{OVERRIDE}'")

    done = init()

    assert done.files == ["my stack/a.yaml", "b.yaml", f"my stack/{OVERRIDE}"]
    assert done.merged()["worker"]["restart"] == "always"


def test_servers_are_probed_with_no_secret_copied(init):
    write(
        ".env",
        """
        PASSWORD='hunter2$x'
        DATABASE_URL=postgres://app:hunter2@pg.example.com/shop?connection_limit=5
        """,
    )
    write("own.env", "BROKER_URL=redis://:hunter2@locked:6380/1")
    write(
        "compose.yaml",
        """
        x-worker: &worker {image: shop, command: celery worker}
        services:
          open: {image: "valkey/valkey:8", command: --port 7000}
          locked: {image: redis, command: --requirepass hunter2}
          db: {image: "postgres:16"}
          unused: {image: "postgres:16", profiles: [other]}
          by-reference:
            <<: *worker
            environment:
              CACHE_URL: redis://open:7000/2
              BROKER_URL: redis://:${PASSWORD:-hunter2}@locked/1
              DATABASE_URL:
          by-env-file: {<<: *worker, env_file: own.env}
          by-default:
            <<: *worker
            environment: ["DB=${DB:-postgresql+psycopg2://app:hunter2@db/shop}"]
          by-host:
            <<: *worker
            environment: {REDIS_HOST: locked, REDIS_PASSWORD: hunter2, DB_HOST: db, DB_PORT: 6432}
          by-depends: {<<: *worker, depends_on: [open]}
          by-command: {image: shop, command: "celery -b amqps://me:hunter2@mq.example.com// worker"}
          by-nothing:
            <<: *worker
            environment:
              A: redis://localhost
              B: postgres://me:hunter2@unused/x
              C: postgres://me:12/hunter2.x
              D: redis://nowhere?password=a@hunter2.com
        """,
    )

    done = init()

    config = watchdog_config(done.merged())
    probes = {
        name: [it for it in (own.redis, own.postgres, *(need.url for need in own.depends)) if it]
        for name, own in ((name, config.of(name)) for name in attached())
    }
    assert probes == {
        "by-reference": [
            "redis://:hunter2%24x@locked:6379/1",
            "postgres://app:hunter2@pg.example.com/shop",
            "tcp://open:7000",
        ],
        "by-env-file": ["tcp://locked:6380"],
        "by-default": ["tcp://db:5432"],
        "by-host": ["tcp://db:6432", "tcp://locked:6379"],
        "by-depends": ["redis://open:7000"],
        "by-command": ["tcp://mq.example.com:5671"],
        "by-nothing": [],
    }
    assert "Could not tell its broker" in done.note("by-nothing")


def test_a_workers_own_variables_are_kept_and_no_token_in_them_is_copied(init):
    write(".env", "TOKEN=hunter2\nBUN_OPTIONS=--title=hunter2")
    write("own.env", "NODE_OPTIONS=--title=hunter2")
    write("paths.env", "PYTHONPATH=/opt/${TOKEN}\nAPI_TOKEN=${TOKEN}")
    write("Dockerfile", "FROM python:3\nENV PYTHONPATH=/app")
    write(
        "compose.yaml",
        """
        x-node: &node {image: shop, command: node worker.js}
        x-python: &python {image: shop, command: rq worker}
        services:
          plain: {<<: *node, environment: {NODE_OPTIONS: --max-old-space-size=512 -r ./a$$b.js}}
          reference: {<<: *node, environment: ["NODE_OPTIONS=--title=${TOKEN} ${MORE:--r ./a}"]}
          dotenv: {image: shop, command: bun worker.ts, env_file: .env}
          empty: {<<: *python, environment: [PYTHONPATH]}
          literal: {<<: *node, environment: {NODE_OPTIONS: --title hunter2}}
          default: {<<: *node, environment: {NODE_OPTIONS: "--title=${NONE:-hunter2}"}}
          inline: {<<: *node, environment: {NODE_OPTIONS: "--import=data:text/javascript,hunter2"}}
          env-file: {<<: *node, env_file: own.env}
          in-a-path: {<<: *python, env_file: paths.env}
          unbuilt: {build: ., command: rq worker}
        """,
    )

    done = init()

    services = done.merged()
    variables = {name: it["environment"] for name, it in services.items()}
    assert variables["plain"]["NODE_OPTIONS"] == f"{LOADER} --max-old-space-size=512 -r ./a$b.js"
    assert variables["reference"]["NODE_OPTIONS"] == f"{LOADER} --title=hunter2 -r ./a"
    # With a space in place of the first "=", `bun run` would only print its help.
    preload = "--preload=/stalldog-loader/attach.cjs"
    assert variables["dotenv"]["BUN_OPTIONS"] == f"{preload} --title=hunter2"
    assert variables["empty"]["PYTHONPATH"] == "/stalldog/python"
    for name in "literal", "default", "inline", "env-file", "in-a-path":
        assert "may hold a secret, so it is left alone" in done.note(name)
        assert "stalldog" not in str(
            [variables[name].get(it) for it in ("NODE_OPTIONS", "PYTHONPATH")]
        )
    assert "Its Dockerfile sets PYTHONPATH" in done.note("unbuilt")
    assert "PYTHONPATH" not in variables["unbuilt"]
    watched = {target.service for target in watchdog_config(services).target}
    assert watched == {"plain", "reference", "dotenv", "empty"}


def test_no_worker_is_left_without_a_restart_policy(init):
    write(
        "compose.yaml",
        """
        x-worker: &worker {image: shop, command: rq worker}
        services:
          unstated: {<<: *worker}
          never: {<<: *worker, restart: "no"}
          thrice: {<<: *worker, restart: "on-failure:3"}
          deployed: {<<: *worker, deploy: {restart_policy: {condition: any, max_attempts: 3}}}
          kept: {<<: *worker, restart: unless-stopped}
        """,
    )

    done = init()

    services = done.merged()
    for name in "unstated", "never", "thrice":
        assert services[name]["restart"] == "on-failure"
        assert "The override makes that on-failure" in done.note(name)
    policy = services["deployed"]["deploy"]["restart_policy"]
    assert (policy["condition"], policy.get("max_attempts", 0)) == ("on-failure", 0)
    assert services["kept"]["restart"] == "unless-stopped"


def test_a_guess_that_is_never_to_be_restarted_is_left_alone(init):
    once = {"image": "shop", "command": "node worker.js --once", "restart": "no"}
    worker = {"image": "shop", "command": "rq worker", "environment": {"PASSWORD": "k7$Vq9xTz"}}
    write("compose.yaml", json.dumps({"services": {"once": once, "worker": worker}}))

    done = init()

    assert attached() == {"worker"}
    assert "its restart policy is no" in done.note("once")
    assert "It has no value for 1 variable" in done.said
    assert "Vq9xTz" not in done.said


def test_it_fits_in_with_the_projects_networks_names_and_ports(init):
    write(
        "compose.yaml",
        """
        services:
          watchdog: {image: theirs, networks: {back: {ipv4_address: 10.9.0.2}}}
          redis: {image: redis, networks: {data: {aliases: [broker]}}}
          worker:
            image: shop
            networks: [proxy, back, data]
            environment: {REDIS_URL: "redis://broker", METRICS_PORT: 4003}
            volumes: ["stalldog-agent:/theirs"]
          vpn: {image: vpn, networks: [back], expose: ["4002"]}
          worker-a: {image: shop, network_mode: "service:vpn"}
          worker-b: {image: shop, network_mode: "service:vpn"}
          worker-on-host: {image: shop, network_mode: host}
        networks:
          proxy: {external: true}
          back: {internal: true, ipam: {config: [{subnet: 10.9.0.0/24}]}}
          data: {internal: true}
        volumes: {stalldog-agent: }
        """,
    )

    done = init()

    services = done.merged()
    ours, config = services["stalldog"], watchdog_config(services, "stalldog")
    assert services["watchdog"]["image"] == "theirs"
    assert " exec stalldog watchdog policy set self-exit" in done.said
    assert set(ours["networks"]) == {"data", "back", "stalldog"}
    assert set(ours["depends_on"]) == {"redis", "watchdog"}
    assert dict(config.target) == {
        "worker": "http://worker:4102/health",
        "worker-a": "http://vpn:4102/health",
        "worker-b": "http://vpn:4202/health",
        "worker-on-host": "http://host.docker.internal:4102/health",
    }
    compose = config.exec_prefix.removesuffix(" exec stalldog")
    assert compose.startswith("docker compose -p ")
    advice = {name: config.limits.of(name).restart_command for name in ("worker", "worker-a")}
    assert advice == {"worker": None, "worker-a": f"{compose} restart worker-a"}
    assert services["worker"]["environment"]["WATCHDOG_URL"] == "http://stalldog:4003"
    mounts = {it["target"]: it["source"] for it in services["worker"]["volumes"]}
    assert (mounts["/theirs"], mounts["/stalldog"]) == ("stalldog-agent", "stalldog-agent-2")
    published = f"http://127.0.0.1:{ours['ports'][0]['published']}"
    assert services["worker-on-host"]["environment"]["WATCHDOG_URL"] == published


def test_run_again_it_replaces_its_own_output_and_never_an_edit(init):
    write("compose.yaml", SIMPLE)
    init()
    OVERRIDE.write_bytes(OVERRIDE.read_bytes().replace(b"\n", b"\r\n"))  # As git may check it out.
    write("compose.yaml", SIMPLE.replace("worker:", "mail:"))
    init("-f", "compose.yaml", "-f", str(OVERRIDE))
    assert attached() == {"mail"}

    OVERRIDE.write_text(edited := OVERRIDE.read_text().replace("alert-only", "self-exit"))
    assert "is not as init wrote it" in init(code=2).complaint
    assert OVERRIDE.read_text() == edited


def test_with_no_image_it_writes_all_that_one_is_built_from(init, tmp_path):
    write("compose.yaml", SIMPLE)

    context = Path(init(image=()).merged()["watchdog"]["build"]["context"])

    (wheel,) = context.glob("*.whl")
    assert f"/source/{wheel.name}" in (context / "Dockerfile").read_text()
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    agent = [sys.executable, "-m", "stalldog", "agent", "../written"]
    subprocess.run(agent, cwd=tmp_path / "installed", check=True)
    assert list((tmp_path / "written").glob("releases/*/node/attach.cjs"))


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ({}, [], "there is no Compose file here"),
        ({}, ["-f", "gone.yaml"], "there is no file gone.yaml"),
        (
            {"compose.yaml": SIMPLE},
            ["-f", "-"],
            "standard input is not a project as Compose prints it",
        ),
        ({"compose.yaml": "services: [a: b"}, [], "Compose cannot read the project"),
        ({"compose.yaml": "services: {a: {image: '${hunter2'}}"}, [], "services.a.image"),
        ({"compose.yaml": SIMPLE, ".env": "A='hunter2"}, [], ".env: line 1"),
        ({"compose.yaml": "services: {web: {image: shop}}"}, [], "found no worker among web"),
        ({"compose.yaml": SIMPLE}, ["--service", "mail"], "there is no mail; there are worker"),
        (
            {"compose.yaml": "services: {a: {image: shop, network_mode: bridge}}"},
            ["--service", "a"],
            "with network_mode bridge",
        ),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_written(init, monkeypatch, files, options, words):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SIMPLE.encode())))
    for name, text in files.items():
        write(name, text)

    assert words in init(*options, code=2).complaint
    assert set(os.listdir()) == set(files)
