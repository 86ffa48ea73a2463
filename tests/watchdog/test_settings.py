"""The file, the variables and the labels give one result, however they are typed."""

from pathlib import Path

import pytest

from stalldog.config import load
from stalldog.config.docker import read_labels
from stalldog.config.settings import OPTIONS
from stalldog.config.sources import unknown_variables
from stalldog.config.values import Destination
from stalldog_agent.values import ConfigError, Mode

TIDY = """\
target = ["a=http://a:1/health", "b=http://b:1/health"]
docker = true
mode = "alert-only"
stall_after = "90s"
redis = "redis://cache"
postgres = "postgresql://me@db/app"
webhook = ["critical=http://hook/x"]

[services.b]
mode = "self-exit"
stall_after = "5m"
"""
UNTIDY = """\
  Target = { a = " http://a:1 ", b = "http://b:1/" }
docker = True  # As Python writes it.
MODE = A
stall-after = 1m30s
redis = \u201credis://:@cache\u201d
postgres = "'postgresql+psycopg2://me@db/app?connection_limit=5&pool_timeout=2'"
webhook = ["CRITICAL = http://hook/x", ""]
deadman = " "
settle =
[Services.b]
mode = 'Self_Exit'
stall_after = 300"""


@pytest.fixture
def from_file(tmp_path):
    def from_file(text, encoding="utf-8", **variables):
        (tmp_path / "watchdog.toml").write_bytes(text.encode(encoding))
        return load({"config": str(tmp_path / "watchdog.toml")}, variables)

    return from_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_type_it(from_file, encoding, newline):
    assert from_file(UNTIDY.replace("\n", newline), encoding) == from_file(TIDY)


def test_variables_as_people_type_them(from_file, tmp_path):
    (tmp_path / "secret").write_bytes("\ufeffcritical=http://hook/x\r\n".encode())
    variables = {
        "WATCHDOG_TARGET": '"a = http://a:1, b=http://b:1,"\r',
        "WATCHDOG_DOCKER": "\ufeffYES\r",
        "WATCHDOG_MODE": " 'Alert_Only' ",
        "WATCHDOG_STALL_AFTER": "90",
        "WATCHDOG_REDIS": "redis://:@cache",
        "WATCHDOG_POSTGRES": "postgresql+asyncpg://me@db/app?schema=public",
        "WATCHDOG_WEBHOOK": "",
        "WATCHDOG_WEBHOOK_FILE": str(tmp_path / "secret"),
        "WATCHDOG_SERVICES": "b.mode=b, b.stall-after = 5m",
        "WATCHDOG_SETTLE": '""',
    }
    assert load({"mode": "", "apprise": [""]}, variables) == from_file(TIDY)


def test_a_variables_file_with_no_end_is_refused():
    with pytest.raises(ConfigError, match="/dev/zero is too large; the limit is 4 MiB"):
        load({}, {"WATCHDOG_TOKEN_FILE": "/dev/zero"})


def test_labels_as_people_type_them():
    labels = {"watchdog.enable": "\ufeff'TRUE'\r", "watchdog.mode": " B ", "watchdog.port": '"81"'}
    settings = read_labels(labels)
    assert (settings.mode, settings.port, settings.problem) == (Mode.SELF_EXIT, 81, None)


def test_a_service_has_its_own_settings_and_inherits_the_rest(from_file):
    config = from_file(TIDY, WATCHDOG_FAILURES="5", WATCHDOG_SERVICES="b.mode=auto c.d.budget=1")
    a, b = config.limits.of("a"), config.limits.of("b")
    assert (a.timings.stall_after_s, b.timings.stall_after_s) == (90, 300)
    assert (a.backlog_after_s, b.backlog_after_s) == (540, 1800)
    assert (b.timings.failures, config.limits.of("c.d").budget) == (5, 1)
    assert config.service_modes == {"b": Mode.AUTO}


@pytest.mark.parametrize("form", ["{}, {}", "{} {}", "{}, '{}'", '"{}","{}"'])
def test_one_variable_or_flag_can_hold_several_receivers(form):
    urls = form.format("mailto://h?to=a@b.c,d@e.f&name=On Call", "critical=tgram://1:a/2")
    for config in load({}, {"WATCHDOG_APPRISE": urls}), load({"apprise": [urls]}, {}):
        assert config.apprise == [
            Destination("mailto://h?to=a@b.c,d@e.f&name=On Call"),
            Destination("tgram://1:a/2", "critical"),
        ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "mode = 'a'\nstal_after = 1",
            "line 2: there is no key 'stal_after'; the nearest is stall_after",
        ),
        ("[service.b]\nmode = 'a'", "line 1: there is no key 'service'; the nearest is services"),
        ("[services.a]\nbudget = 1\n[services.b]\nbudgt = 1", "line 4: there is no key 'budgt'"),
        ("mode = 'a'\n[services.b]\n\nmode = 'x'", "line 4: b.mode: cannot use 'x': a mode is"),
        ("[services.b]\ninterval = 1", "line 2: interval is the same for all services"),
        ("[services]\nmode = 'a'", "line 2: put a service's settings under [services.NAME]"),
        ("stall_after = 1\nstall-after = 2", "line 2: stall_after is set twice"),
        ("webhook = 'urgent=http://hook/hunter2'", "a severity is warning or critical"),
        ("apprise = 'hunter2'", "write an Apprise URL"),
        ("services = 'b=1'", "write NAME.KEY=VALUE"),
        ("version = 2", "has version 2; this release reads 1"),
        ("\n\nmode = 'a", "is not TOML"),
    ],
)
def test_a_mistake_in_the_file_is_refused_with_its_place(from_file, text, words):
    with pytest.raises(ConfigError) as raised:
        from_file(text)
    assert words in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("STAL_AFTER", "STALL_AFTER"),
        ("REDIS_URL", "REDIS"),
        ("targets", "TARGET"),
        ("mode", "MODE"),
    ],
)
def test_a_mistyped_variable_is_refused_with_the_nearest(typed, meant):
    with pytest.raises(ConfigError, match=f"WATCHDOG_{typed}; the nearest is WATCHDOG_{meant}$"):
        load({}, {f"WATCHDOG_{typed}": "1"})


def test_other_programs_variables_are_left_alone():
    names = ("USEC", "PID", "SERVICE", "SERVICE_HOST", "PORT_4003_TCP", "COLOUR")
    variables = {f"WATCHDOG_{name}": "1" for name in names}
    assert load({}, variables) == load({}, {})
    assert list(unknown_variables(variables)) == ["WATCHDOG_COLOUR"]


def test_the_help_and_the_docs_give_each_default(stack):
    shown = " ".join(stack.cli("run", "--help").stdout.split())
    page = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    rows = [line.split("|")[1:3] for line in page.splitlines() if line.startswith("| `")]
    defaults = [option for option in OPTIONS if option.default]
    assert len(defaults) > 10
    for option in defaults:
        assert f"(default {option.default})" in shown
        assert any(
            f"`{option.name}`" in names and f"`{option.default}`" in said for names, said in rows
        ), option.name


@pytest.mark.parametrize(
    ("text", "variable"),
    [
        ('job_timeout = ["10m", "tasks.render=1h", "send mail=90"]', ""),
        ('job_timeout = {"*" = "10m", tasks.render = "1h", "send mail" = 90}', ""),
        ('[job_timeout]\n"*" = 600\n"tasks.render" = "1h"\n"send mail" = "1m30s"', ""),
        ("", "10m, tasks.render = 1h,send mail=90,"),
        ("", "send mail=90s,10m tasks.render=1h"),
        ("", "tasks.render=1h\r\n10m\r\nsend mail=90\r\n"),
    ],
)
def test_job_timeouts_as_people_type_them(from_file, text, variable):
    limits = from_file(text, WATCHDOG_JOB_TIMEOUT=variable).limits.default
    assert limits.job_timeouts == {"*": 600, "tasks.render": 3600, "send mail": 90}


def test_a_services_job_timeouts_are_added_to_the_general_ones(from_file):
    services = "a.job_timeout=tasks.render=1h a.job_timeout=5m"
    limits = from_file('job_timeout = ["10m", "b=2m"]', WATCHDOG_SERVICES=services).limits
    assert limits.of("a").job_timeouts == {"*": 300, "b": 120, "tasks.render": 3600}
    assert limits.of("other").job_timeouts == {"*": 600, "b": 120}


@pytest.mark.parametrize(
    "value", ["tasks.render", "tasks.render=", "=1h", "1h=render", "0", "1,5h"]
)
def test_a_job_timeout_that_could_be_misread_is_refused(from_file, value):
    with pytest.raises(ConfigError, match=r"WATCHDOG_JOB_TIMEOUT.*write TIME or TASK=TIME"):
        from_file("", WATCHDOG_JOB_TIMEOUT=value)


DEEP, LONG = "nested too deeply; the limit is 100 levels", "too long; the limit is 4300 digits"
PAST_A_LIMIT = {
    "arrays": ("target = " + "[" * 1000 + "]" * 1000, DEEP),
    "arrays that tomllib reads": ("target = " + "[" * 101 + "]" * 101, DEEP),
    "inline tables": ("job_timeout = " + "{a=" * 1000 + "1" + "}" * 1000, DEEP),
    "a dotted key": ("job_timeout" + ".a" * 2000 + " = 1", DEEP),
    "a quoted key": ("job_timeout = {a" + " . 'a'.\"b\"" * 200_000 + " = 1}", DEEP),
    "a curly key": ("job_timeout" + ".\u201ca\u201d" * 2000 + " = 1", DEEP),
    "a heading": ("[job_timeout" + ".a" * 500_000 + "]\nb = 1", DEEP),
    "keys in tables": ("version = " + ("{a" + ".a" * 50 + "=") * 50 + "1" + "}" * 50, DEEP),
    "decimal": ("failures = " + "9" * 5000, LONG),
    "hexadecimal": ("target = [0x" + "f" * 5000 + "]", LONG),
    "size": ("#" * (4 << 20) + "\n", "too large; the limit is 4 MiB"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused_with_the_limit(from_file, name):
    text, words = PAST_A_LIMIT[name]
    with pytest.raises(ConfigError, match=words):
        from_file(text)


def test_a_file_at_the_limits_is_read(from_file):
    text = "target = " + "[" * 100 + "'a=http://a:1'" + "]" * 100 + "\n"
    assert from_file(text.ljust(4 << 20, "#")) == from_file("target = 'a=http://a:1'")
