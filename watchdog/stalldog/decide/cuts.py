"""How alerts and incidents tell of the jobs that heals cut or stranded."""

from collections.abc import Iterable
from typing import Any

from stalldog_agent.contract import HeldJobs

from .heals import Heal

_JOBS_NAMED = 10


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
        vars(job) | {"replica": heal.name, "certain": heal.cut.certain}
        for heal in heals
        if heal.cut
        for job in heal.cut.jobs.listed
    ]
    return {"cut": jobs} if jobs else {}
