"""What each adapter costs a worker that runs no-op jobs, where the share is largest."""

from . import adapters
from .figures import AtMost, Row
from .plan import Plan


def measure(plan: Plan) -> list[Row]:
    rounds = plan.runs * (1 if plan.smoke else 5)  # One round's noise is larger than the target.
    return [
        Row(
            what=f"Cost of the adapter: {kind}, CPU time a job",
            unit="%",
            ours=[it.cost_percent for it in adapters.measure(kind, rounds)],
            targets=(AtMost(2),),
        )
        for kind in adapters.KINDS
    ]
