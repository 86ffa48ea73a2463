"""What each adapter adds to the CPU time of a no-op job."""

from . import adapters
from .figures import AtMost, Row
from .plan import Plan


def measure(plan: Plan) -> list[Row]:
    count = plan.runs * (1 if plan.smoke else 5)  # One round's noise is larger than the target.
    return [row(kind, adapters.measure(kind, count)) for kind in adapters.KINDS]


def row(kind: str, rounds: list[adapters.Round]) -> Row:
    return Row(
        what=f"Cost of the adapter: {kind}, more CPU time a job",
        unit="µs",
        ours=[it.cost_us for it in rounds],
        peers={"all of it, unwatched": [it.plain_us for it in rounds]},
        also={"threads_percent": [it.threads_percent for it in rounds]},
        targets=(AtMost(5),),
    )
