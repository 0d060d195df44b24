"""Lets Ctrl-C stop a kernel's long loops. See `_kernel.polls` for the fuel.

A poll reads a flag in host memory. Threads may see it change at different moments, so
those that share barriers vote, and leave the item together. Once a thread has stopped
it stays out of fuel, and so leaves each further item at its first poll.

Only a kernel with an alarm polls. The host waits for no other, so its caller already
holds the result, which must not be left unfinished.
"""

from batchify._backends.cuda.mapping import WARP, Mapping
from batchify._backends.cuda.planner import Plan
from batchify._kernel.ir import Barrier, If, Loop, Statement, walk
from batchify._kernel.polls import GPU_FUEL, plan_polls

DECLARATION = f"int32 fuel = {GPU_FUEL};"
STOP_LABEL = "stopped"


def poll_lines(plan: Plan) -> dict[Statement, list[str]]:
    """The code to put before some statements. It jumps to `STOP_LABEL`."""
    if not plan.kernel.alarm:
        return {}

    def whole_team_passes(block: Loop | If) -> bool:
        has_barrier = any(isinstance(inner, Barrier) for inner in walk(block.body))
        return plan.mapping.team_size == 1 or has_barrier

    agreed = _vote(plan.mapping).format("is_raised(&a.flags->stop)")
    lines, leave = {}, f"fuel = 0; goto {STOP_LABEL};"
    for outermost in reversed(plan.placement.body):
        if isinstance(outermost, Barrier) and plan.mapping.team_size == 1:
            # This thread leaves alone, but its warp expects it at the later barriers.
            leave = f"__syncwarp(); {leave}"
        charges = plan_polls([outermost], GPU_FUEL, whole_team_passes).charges
        for statement, amount in charges.items():
            lines[statement] = [
                f"if ((fuel -= {amount}) < 0) {{",
                f"  if ({agreed}) {{ {leave} }}",
                f"  fuel = {GPU_FUEL};",
                "}",
            ]
    return lines


def _vote(m: Mapping) -> str:
    """Whether a condition holds for all the threads that share this one's barriers."""
    if m.team_size == 1:
        return "{}"
    if m.team_size <= WARP:
        return f"__all_sync({(1 << m.tile_items * m.team_size) - 1:#x}, {{}})"
    barrier = "0" if m.crews == 1 else "1 + crew"
    return f"barrier_and({barrier}, {m.team_size}, {{}})"
