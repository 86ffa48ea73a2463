"""How a heal is told of: its steps, and the jobs that it cut or stranded."""

from collections.abc import Iterable
from typing import Any

from stalldog_agent.contract import HeldJobs

from .heals import Heal, Stage

_JOBS_NAMED = 10
_STAGE_NEWS = {
    Stage.CHECKING: "checking again before a {method}",
    Stage.GRANTED: "granted it leave to exit",
    Stage.LEAVING: "it is exiting",
    Stage.RESTARTING: "restarting it, with {stop_s:g}s to stop in",
    Stage.VERIFYING: "waiting to see the new process fetch steadily",
}


def news_of(heal: Heal) -> str:
    if heal.outcome:
        return f"{heal.method} {heal.outcome}: {heal.ending}"
    if heal.cut:
        return f"the old process has ended.{cut_text([heal]) or ' It held no job.'}"
    return _STAGE_NEWS[heal.stage].format(method=heal.method, stop_s=heal.stop_s)


def cut_text(heals: Iterable[Heal]) -> str:
    """A sentence with a space before it, or nothing."""
    cuts = [
        heal.cut for heal in heals if heal.cut and (heal.cut.jobs.listed or heal.cut.jobs.unlisted)
    ]
    if not cuts:
        return ""
    listed = tuple(job for cut in cuts for job in cut.jobs.listed)
    jobs = HeldJobs(listed, sum(cut.jobs.unlisted for cut in cuts))
    doubt = "" if all(cut.certain for cut in cuts) else ", unless they ended after its last answer"
    return f" Jobs cut or stranded{doubt}: {jobs.names(_JOBS_NAMED)}."


def cut_evidence(heals: Iterable[Heal]) -> dict[str, Any]:
    jobs = [
        {name: getattr(job, name) for name in ("queue", "id", "name", "started")}
        | {"replica": heal.name, "certain": heal.cut.certain}
        for heal in heals
        if heal.cut
        for job in heal.cut.jobs.listed
    ]
    return {"cut": jobs} if jobs else {}
