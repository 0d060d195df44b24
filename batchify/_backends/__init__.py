"""The engines. Each turns a graph into an `Executable`."""
