"""Why a function cannot be batched, and what to write instead."""

_SHAPE = "the shape of what {name} returns differs from item to item"
_UNKNOWN = "{name} cannot be batched"
_REWRITES = [
    (
        "unique_values unique_counts unique_inverse unique_all union1d intersect1d "
        "setdiff1d setxor1d",
        _SHAPE,
        "Write it with np.unique and np.isin, as in np.unique(a[np.isin(a, b)]).",
    ),
    (
        "zeros ones empty eye identity tri indices",
        _SHAPE,
        "Make it as large as any item needs, and mask the rest: np.arange(n) < length.",
    ),
    (
        "arange",
        _SHAPE,
        "Fix the count: start + step * np.arange(n), or np.linspace(start, stop, n).",
    ),
    (
        "eig eigvals roots",
        "the dtype of what {name} returns differs from item to item",
        "For a symmetric or Hermitian matrix use np.linalg.eigh or eigvalsh.",
    ),
    (
        "fsolve root root_scalar brenth ridder toms748 fixed_point leastsq",
        _UNKNOWN,
        "Use scipy.optimize.brentq or newton for one unknown, and least_squares for "
        "several.",
    ),
    (
        "minimize_scalar fmin fmin_bfgs fminbound brent golden",
        _UNKNOWN,
        "Use scipy.optimize.minimize, or brentq on the function's batchify.grad.",
    ),
    (
        "odeint",
        _UNKNOWN,
        "Use scipy.integrate.solve_ivp with t_eval. Its function takes (t, y).",
    ),
    (
        "dblquad tplquad nquad quad_vec",
        _UNKNOWN,
        "Use scipy.integrate.quad, once for each variable or component.",
    ),
    (
        "tobytes tofile dump dumps byteswap getfield setfield",
        "{name} needs an array's memory, which a traced array does not have",
        "Convert values with .astype(dtype), and do input and output outside.",
    ),
]


def rewrite_for(name: str) -> tuple[str, str]:
    """The cause, with a field for the name, and the fix."""
    for names, cause, fix in _REWRITES:
        if name.rpartition(".")[2] in names.split():
            return cause, fix
    return _UNKNOWN, (
        "Write it with the functions listed in docs/functions.md, or call it outside "
        "the batched function and pass the result in."
    )
