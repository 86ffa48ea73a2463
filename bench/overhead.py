"""What each adapter costs a worker that runs no-op jobs, where the share is largest."""

from functools import partial

from . import adapters
from .common import local_stack
from .figures import AtMost, Row
from .plan import Plan
from .throughput import CEILING, jobs_a_second


def measure(plan: Plan) -> list[Row]:
    percent = {
        f"{kind}, CPU time a job": [it.cost_percent for it in adapters.measure(kind, plan.runs)]
        for kind in adapters.KINDS
    }
    with local_stack() as stack:
        node = partial(jobs_a_second, stack, CEILING, plan.smoke)
        rates = plan.in_turn({"without": node, "watched": partial(node, WATCHED="yes")})
    percent["BullMQ for Node, wall time a job"] = [
        100 * (without / watched - 1) for without, watched in zip(*rates.values(), strict=True)
    ]
    return [
        Row(what=f"Cost of the adapter: {what}", unit="%", ours=values, targets=(AtMost(2),))
        for what, values in percent.items()
    ]
