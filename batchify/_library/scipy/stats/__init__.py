"""The methods of ``scipy.stats`` distributions, for traced arguments.

`_sandbox/distributions.py` leads the calls here.
"""

from batchify._library.scipy.stats import formulas, truncated  # noqa: F401
