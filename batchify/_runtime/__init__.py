"""Runs a traced function on a batch: blocks, memory, `into` and reductions."""
