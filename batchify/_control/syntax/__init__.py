"""Rewrites a function's syntax tree, so that tracing sees its branches and loops."""

from batchify._control.syntax.functions import Rewritten, rewrite
from batchify._control.syntax.templates import Site

__all__ = ["Rewritten", "Site", "rewrite"]
