"""The workloads as an expert in each other library would write them.

Each function takes the flat arrays of a cell, the batched ones first, and returns only
what it computes.
"""

from benchmarks.cell import NotApplicableError


def version_of(cell, versions):
    if cell.name not in versions:
        raise NotApplicableError
    return versions[cell.name]
