"""The labels of autoheal and of the other healers. Any opt-out wins over any opt-in."""

from collections.abc import Mapping

from msgspec.structs import replace

from stalldog_agent.values import ConfigError, as_bool, as_seconds

from ..config.docker import LabelSettings, label, read_labels
from ..config.values import one_of

_SWITCHES = ("autoheal.monitor.enable", "deunhealth.restart.on.unhealthy")
_as_action = one_of("an action", "restart", "stop", "notify", "none")


def read_healer_labels(
    opt_in: str, stop_s: float, labels: Mapping[str, str]
) -> LabelSettings | None:
    """`opt_in` is the label that opts a container in, or `all`."""
    if labels.get("watchdog.enable", "").strip():
        return read_labels(labels)
    try:
        return _translate(opt_in, stop_s, labels)
    except ConfigError as error:
        return LabelSettings(by_docker=True, expected=False, problem=str(error))


def _translate(opt_in: str, stop_s: float, labels: Mapping[str, str]) -> LabelSettings | None:
    everything = opt_in.lower() == "all"
    # Under another name, `autoheal=true` is meant for another healer. Its opt-out still counts.
    opt_ins = [label(labels, name, as_bool) for name in (opt_in, *_SWITCHES)]
    action = label(labels, "autoheal.action", _as_action)
    chosen = any(opt_ins) or action in ("restart", "stop", "notify")
    if not (chosen or everything):
        return None
    if False in opt_ins or action == "none" or label(labels, "autoheal", as_bool) is False:
        return None

    no_restart = None
    if label(labels, "autoheal.restart.enable", as_bool) is False:
        no_restart = "it is labelled autoheal.restart.enable=false"
    elif action in ("stop", "notify"):
        no_restart = f"it is labelled autoheal.action={action}, which only alerts here"
    own = read_labels({**labels, "watchdog.enable": "true"})
    assert own
    return replace(
        own,
        by_docker=True,
        no_restart=no_restart,
        stop_s=label(labels, "autoheal.stop.timeout", as_seconds),
        default_stop_s=stop_s,
        expected=False,
        only_with_check=not chosen,
    )
