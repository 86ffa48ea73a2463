"""The one governor, for self-exits and restarts alike. `GUARDS` lists what stops a heal."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from stalldog_agent.values import Mode

from ...text import span
from ..facts import LONG_AGO, Limits, Replica
from ..verdicts.hearing import NO_WAY, own_mode
from ..verdicts.rules import Diagnosis
from ..verdicts.tracks import Verdict
from .heals import MAY_EXIT, Heal, Method, Outcome, restart_would_cut
from .wave import MIN_SERVICES

UNCURED = frozenset({Outcome.FAILED, Outcome.LOST, Outcome.DECLINED, Outcome.REFUSED})

MIN_BUDGET = 5
SPARE_HEALS = 3


class Refusal(Struct, frozen=True):
    """Why a replica with a confirmed fault is left alone."""

    reason: str
    text: str


class Request(Struct, frozen=True, kw_only=True):
    """One faulty replica, asking to be healed."""

    diagnosis: Diagnosis
    mode: Mode
    limits: Limits
    store_problem: str | None
    siblings: Mapping[str, Diagnosis]
    """All replicas of its service, itself too."""
    under_way: Sequence[Heal]
    """In its service."""
    counted: Sequence[Heal]
    """Its service's heals within the budget's window and since the last reset, oldest first."""
    reset_at: float
    given_up: bool
    wave_services: int
    """If it stalled in a wave: how many services are still in it. Otherwise 0."""
    wave_heals: Sequence[Heal]

    @property
    def budget(self) -> int:
        return self.limits.budget or max(MIN_BUDGET, len(self.siblings) + SPARE_HEALS)

    @property
    def tries(self) -> int:
        """For any one replica. A large fleet's budget is for healing each of many once."""
        return self.limits.budget or MIN_BUDGET

    @property
    def spent(self) -> list[Heal]:
        """A grant that was not taken up counts only towards the back-off."""
        return [heal for heal in self.counted if not heal.changed_nothing]

    def own(self, heals: Sequence[Heal]) -> list[Heal]:
        return [heal for heal in heals if heal.key == self.diagnosis.replica.key]


def _why_no_grant(replica: Replica) -> str | None:
    if replica.orders_via:
        return replica.cannot_exit
    return f"no grant can reach it, since {replica.not_hearing or NO_WAY}"


def mode_in_force(diagnosis: Diagnosis, mode: Mode) -> tuple[Mode, str | None]:
    """What would really become of a stall, and if that is not the mode that was chosen, why."""
    replica, health = diagnosis.replica, diagnosis.case.health
    if replica.not_hearing and own_mode(health).exits:
        exits, no_exit = True, f"it follows its own mode, since {replica.not_hearing}"
    else:
        # Only its answer can show that it has a WATCHDOG_URL.
        why_not = _why_no_grant(replica) if health or replica.not_hearing else replica.cannot_exit
        exits, no_exit = mode.exits and not why_not, why_not if mode.exits and why_not else ""
    no_restart = replica.cannot_restart if mode.restarts else None
    restarts = mode.restarts and not no_restart
    real = next(each for each in Mode if (each.exits, each.restarts) == (exits, restarts))
    return real, "; also, ".join(filter(None, [no_exit, no_restart])) or None


def choose_method(diagnosis: Diagnosis, mode: Mode) -> Method | Refusal:
    replica, finding = diagnosis.replica, diagnosis.finding
    if mode is Mode.ALERT_ONLY:
        return Refusal("alert_only", "the mode is alert-only")
    if finding.reason == "isolated_unverified":
        return Refusal("unverified", "only a probe of the watchdog's own can justify a restart")

    if finding.verdict not in MAY_EXIT or finding.reason.endswith("_overrun"):
        no_exit: str | None = "a process in this state does not exit on a grant"
    else:
        no_exit = _why_no_grant(replica)
    if mode.exits and not no_exit:
        return Method.SELF_EXIT
    if mode.restarts and not replica.cannot_restart:
        if restart_would_cut(diagnosis):
            return Refusal("job_running", "a job of it still runs, and no stop grace is stated")
        return Method.RESTART
    if not mode.restarts:
        return Refusal("cannot_exit", f"the mode is {mode}, and {no_exit}")
    obstacles = [no_exit if mode.exits else None, replica.cannot_restart]
    return Refusal("cannot_restart", ", and ".join(filter(None, obstacles)))


def unrecorded(request: Request) -> Refusal | None:
    if request.store_problem:
        return Refusal("cannot_record", f"no heal can be recorded: {request.store_problem}")
    return None


def one_at_a_time(request: Request) -> Refusal | None:
    for heal in [*request.under_way, *request.wave_heals]:
        if heal.outcome is None:
            return Refusal("waiting_turn", f"{heal.name} is being healed first")
    return None


def isolated_once(request: Request) -> Refusal | None:
    if request.diagnosis.finding.verdict is not Verdict.ISOLATED:
        return None
    for sibling in request.siblings.values():
        if (sibling.track.isolation_restart_at or LONG_AGO) > request.reset_at:
            text = f"a restart of {sibling.replica.name} did not end its isolation"
            return Refusal("isolated_once", text)
    return None


def failing_once(request: Request) -> Refusal | None:
    if request.diagnosis.finding.verdict is not Verdict.FAILING:
        return None
    tried = (request.diagnosis.track.failing_heal_at or LONG_AGO) > request.reset_at
    if tried or any(heal.fault.verdict is Verdict.FAILING for heal in request.own(request.spent)):
        return Refusal("failing_once", "it has had its one heal for failing jobs")
    return None


def wave_trial_failed(request: Request) -> Refusal | None:
    trials = (heal for heal in request.wave_heals if not heal.changed_nothing)
    failed = [heal for heal in trials if heal.outcome in UNCURED]
    if failed and request.wave_services >= MIN_SERVICES:
        text = f"the trial heal of {failed[0].name} did not help, so the cause is likely shared"
        return Refusal("wave_trial_failed", text)
    return None


def budget_spent(request: Request) -> Refusal | None:
    window = span(request.limits.budget_window_s)
    if len(request.own(request.spent)) >= request.tries < request.budget:
        name = request.diagnosis.replica.name
        return Refusal("budget_spent", f"{name} has had its {request.tries} heals in {window}")
    if request.given_up or len(request.spent) >= request.budget:
        budget = f"the service's budget of {request.budget} heals in {window}"
        return Refusal("budget_spent", f"{budget} is spent")
    return None


def trial_uncured(request: Request) -> Refusal | None:
    """While a heal has not cured its replica, no other replica is touched."""
    last = request.spent[-1] if request.spent else None
    if last is None or last.outcome not in UNCURED or last.key == request.diagnosis.replica.key:
        return None
    trial = request.siblings.get(last.key)
    if not (trial.track.ailment if trial else last.outcome is Outcome.LOST):
        return None  # It has recovered, or an operator has replaced it.
    if last.fault.verdict in (Verdict.ISOLATED, Verdict.FAILING):
        return None  # It will not be tried again, so the others would wait for good.
    return Refusal("trial_uncured", f"the heal of {last.name} has not cured it")


def backing_off(request: Request) -> Refusal | None:
    if not (own := request.own(request.counted)):
        return None
    # Waits that outgrew the window would keep the budget from ever being spent.
    first_s = request.limits.timings.stall_after_s
    longest_s = max(first_s, request.limits.budget_window_s / (2 * request.tries))
    wait_s = min(first_s * 2.0 ** min(len(own) - 1, 16), longest_s)
    now = request.diagnosis.case.now
    left_s = (own[-1].ended_at or now) + wait_s - now
    text = f"heal {len(own) + 1} of this replica waits {span(left_s)} more"
    return Refusal("backing_off", text) if left_s > 0 else None


GUARDS: tuple[Callable[[Request], Refusal | None], ...] = (
    unrecorded,
    one_at_a_time,
    isolated_once,
    failing_once,
    wave_trial_failed,
    budget_spent,
    trial_uncured,
    backing_off,
)


def govern(request: Request) -> Heal | Refusal:
    method = choose_method(request.diagnosis, request.mode)
    if isinstance(method, Refusal):
        return method
    for guard in GUARDS:
        if refusal := guard(request):
            return refusal
    case, finding = request.diagnosis.case, request.diagnosis.finding
    return Heal.begin(case.replica.key, case.track, finding, method, case.now)
