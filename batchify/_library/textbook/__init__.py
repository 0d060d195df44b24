"""Algorithms in plain NumPy with plain loops, for what SciPy or LAPACK has compiled.

They are traced as the user's own code is, so they get every engine and derivatives.
Other code of ours calls one through ``current_trace().enter(function)``.

Some habits here serve the tracer:

- ``a & b`` in the place of ``a and b``, since each ``and`` is a branch to trace.
- ``np.True_`` and ``np.float64(0)`` as first values. A loop's state then has its final
  type at once, and the body need not be traced again. Also ``~True`` is not False.
- ``not x > 0`` in the place of ``x <= 0``, so that an item with a NaN leaves the loop.
"""
