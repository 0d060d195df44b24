"""Algorithms in plain NumPy with plain loops, for what SciPy or LAPACK has compiled.

They are traced as the user's own code is, so they get every engine and derivatives.
Other code of ours calls one through ``current_trace().enter(function)``.
"""
