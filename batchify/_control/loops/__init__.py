"""`scan` and `while_loop`, whose bodies are traced once."""

from batchify._control.loops.plain import scan, while_loop

__all__ = ["scan", "while_loop"]
