"""Follows the user's control flow: Python's own, and `scan` and `while_loop`.

`entry` traces a function. `syntax` has rewritten it to call `hooks`, and those ask the
trace to run both sides of a branch, or hand a loop to `rolling`. The trace is built up
in four classes, each a subclass of the one before:

    attempts.Attempt           starts again where a merge or a rolled loop was wrong
    decisions.DecidingTrace    answers ``bool(x)`` for the path that is being run
    exits.ExitingTrace         lets some items leave that path, by a jump or an error
    branches.BranchingTrace    runs each path, and joins them with `merge`

Words:

    site       a branch, a loop or a call in the source
    flag       a traced bool, which says for each item whether something holds
    path       one way through some branches, taken by the items whose flags fit
    search     the runs of one site, one for each of its paths
    exit       items that have jumped, and wait for tracing to reach their *landing*
    blame      to have a site traced the exact way: not merged, or unrolled
"""

import batchify._library  # noqa: F401 - it fills the registry.
from batchify._control.entry import Parameter, Traced, trace_function, trace_inline

__all__ = ["Parameter", "Traced", "trace_function", "trace_inline"]
