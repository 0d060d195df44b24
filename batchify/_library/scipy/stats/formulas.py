"""Takes the place of those private formulas of SciPy's that cannot be traced."""

from functools import partial
from typing import Any

import numpy as np

from batchify._ir import keeping_doubles
from batchify._library.scipy.special.elementary import log_expit
from batchify._library.scipy.special.laws import BETA, beta_density
from batchify._library.scipy.special.quantiles import first_whole_number
from batchify._tracing import Function, cast, implements, refuse

# By the qualified name of SciPy's method. Each gets the distribution first.
FORMULAS: dict[str, Function] = {}


def replaces(*names: str) -> Function:
    def register(formula: Function) -> Function:
        FORMULAS.update(dict.fromkeys(names, formula))
        return formula

    return register


@implements(
    "scipy._lib.array_api_extra.apply_where",
    "scipy._external.array_api_extra.apply_where",
)
def _apply_where(
    cond: Any, args: Any, f1: Function, f2: Any = None, /, *, fill_value: Any = None
) -> Any:
    """How SciPy's formulas choose between cases."""
    args = args if isinstance(args, tuple | list) else (args,)
    return np.where(cond, f1(*args), f2(*args) if f2 else fill_value)


@implements("scipy._lib._util._lazywhere")
def _lazywhere(
    cond: Any, arrays: Any, f: Function, fillvalue: Any = None, f2: Any = None
) -> Any:
    """The same before SciPy 1.16."""
    return _apply_where(cond, arrays, f, f2, fill_value=fillvalue)


@implements("scipy._lib._util._lazyselect")
def _lazyselect(conditions: Any, choices: Any, arrays: Any, default: Any = 0) -> Any:
    for condition, choice in zip(conditions, choices, strict=True):
        default = np.where(condition, choice(*arrays), default)
    return default


@replaces(
    *("rv_continuous._pdf", "rv_continuous._cdf", "rv_continuous._ppf"),
    *("rv_generic._ppf", "rv_generic._munp", "rv_discrete._cdf"),
)
def _by_brute_force(dist: Any, *args: Any) -> Any:
    """`_sandbox/distributions.py` adds the method's name and a fix to a refusal."""
    refuse("SciPy has no formula for it", "")


@replaces(*(f"_nchypergeom_gen.{name}" for name in ("_pmf", "_stats", "_rvs")))
def _compiled(dist: Any, *args: Any, **kwargs: Any) -> Any:
    """Its sampler takes a pointer from the generator unchecked, and would crash."""
    refuse("SciPy computes it in compiled code", "")


@replaces("rv_continuous._logcdf", "nbinom_gen._logcdf")
def _logcdf(dist: Any, x: Any, *shapes: Any) -> Any:
    """SciPy finds the median to choose between these."""
    p = dist._cdf(x, *shapes)
    return np.where(p < 0.5, np.log(p), np.log1p(-dist._sf(x, *shapes)))


@replaces("rv_continuous._logsf")
def _logsf(dist: Any, x: Any, *shapes: Any) -> Any:
    q = dist._sf(x, *shapes)
    return np.where(q < 0.5, np.log(q), np.log1p(-dist._cdf(x, *shapes)))


@replaces("logistic_gen._logpdf")
def _logistic_logpdf(dist: Any, x: Any) -> Any:
    """SciPy's has a kink at 0, which would spoil the second derivative."""
    return log_expit(x) + log_expit(-x)


@replaces("cauchy_gen._ppf")
def _cauchy_ppf(dist: Any, q: Any) -> Any:
    in_a_tail = -1 / np.tan(np.pi * np.where(q < 0.5, q, q - 1))
    return np.where(abs(q - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), in_a_tail)


@replaces("cauchy_gen._isf")
def _cauchy_isf(dist: Any, q: Any) -> Any:
    return -_cauchy_ppf(dist, q)


@replaces("t_gen._stats")
def _t_stats(dist: Any, df: Any) -> Any:
    variance = np.where(df > 2, 1 + 2 / (df - 2), np.where(df > 1, np.inf, np.nan))
    return np.where(df > 1, 0, np.inf), variance


def doubles(*objects: Any) -> list[Any]:
    return [cast(obj, np.float64) for obj in objects]


@replaces("beta_gen._pdf")
def _beta_pdf(dist: Any, x: Any, a: Any, b: Any) -> Any:
    return beta_density(*doubles(a, b, x))


def _of_beta(method: Function, upper: bool, dist: Any, x: Any, a: Any, b: Any) -> Any:
    return method(doubles(a, b), cast(x, np.float64), upper)


for _name, _method, _upper in [
    ("cdf", BETA.probability, False),
    ("sf", BETA.probability, True),
    ("ppf", BETA.inverse, False),
    ("isf", BETA.inverse, True),
]:
    replaces(f"beta_gen._{_name}")(partial(_of_beta, _method, _upper))


@replaces("binom_gen._pmf")
def _binom_pmf(dist: Any, k: Any, n: Any, p: Any) -> Any:
    k, n, p = doubles(k, n, p)
    return beta_density(k + 1, n - k + 1, p) / (n + 1)


@replaces("binom_gen._cdf")
def _binom_cdf(dist: Any, k: Any, n: Any, p: Any, upper: bool = True) -> Any:
    k, n, p = doubles(np.floor(k), n, p)
    return np.where(k >= n, float(upper), BETA.probability([k + 1, n - k], p, upper))


@replaces("binom_gen._sf")
def _binom_sf(dist: Any, k: Any, n: Any, p: Any) -> Any:
    return _binom_cdf(dist, k, n, p, upper=False)


@replaces("nbinom_gen._pmf")
def _nbinom_pmf(dist: Any, k: Any, n: Any, p: Any) -> Any:
    k, n, p = doubles(k, n, p)
    return beta_density(n, k + 1, p) * p / (n + k)


@replaces("nbinom_gen._cdf")
def _nbinom_cdf(dist: Any, k: Any, n: Any, p: Any, upper: bool = False) -> Any:
    k, n, p = doubles(np.floor(k), n, p)
    return BETA.probability([n, k + 1], p, upper)


@replaces("nbinom_gen._sf")
def _nbinom_sf(dist: Any, k: Any, n: Any, p: Any) -> Any:
    return _nbinom_cdf(dist, k, n, p, upper=True)


@replaces("binom_gen._stats")
def _binom_stats(dist: Any, n: Any, p: Any, moments: str = "mv") -> Any:
    return n * p, n * p * (1 - p)


@replaces("nbinom_gen._stats")
def _nbinom_stats(dist: Any, n: Any, p: Any, moments: str = "mv") -> Any:
    return n * (1 - p) / p, n * (1 - p) / (p * p)


@keeping_doubles()
def _search(tail: Function, sign: int, dist: Any, q: Any, *shapes: Any) -> Any:
    q, *_ = np.broadcast_arrays(*doubles(q, *shapes))
    low, _ = dist._get_support(*shapes)
    return first_whole_number(lambda k: tail(k, *shapes), q, low, sign)


@replaces("binom_gen._ppf", "nbinom_gen._ppf", "poisson_gen._ppf")
def _whole_ppf(dist: Any, q: Any, *shapes: Any) -> Any:
    return _search(dist._cdf, 1, dist, q, *shapes)


@replaces("binom_gen._isf", "nbinom_gen._isf")
def _whole_isf(dist: Any, q: Any, *shapes: Any) -> Any:
    return _search(dist._sf, -1, dist, q, *shapes)
