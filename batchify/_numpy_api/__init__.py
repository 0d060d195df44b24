"""NumPy's functions, methods and operators on traced arrays."""
