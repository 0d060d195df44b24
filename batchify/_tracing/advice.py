"""Why a function cannot be batched, and what to write instead."""

from batchify._tracing.registry import registered

_MOST_LISTED = 12
_NUMPYS = ("numpy", "numpy.fft")
_SHAPE = "the shape of what {name} returns differs from item to item"
_UNKNOWN = "{name} cannot be batched"
NEEDS_REAL_ARRAY = "a traced value is handed to code that needs a real array"
_REWRITES = [
    (
        "interp1d interp2d RegularGridInterpolator griddata splev splrep",
        _UNKNOWN,
        "Use np.interp for lines between the points, once for each axis of a grid.",
    ),
    (
        "cdist pdist distance_matrix query query_ball_point",
        _UNKNOWN,
        "Compute all distances, d = np.linalg.norm(a[:, None] - b, axis=-1), and pick "
        "with np.argmin(d, 1) or a mask.",
    ),
    (
        "fftconvolve oaconvolve convolve2d correlate2d",
        _UNKNOWN,
        "Use np.convolve or np.correlate for vectors, and scipy.ndimage.convolve or "
        "correlate for more axes.",
    ),
    (
        "medfilt median_filter maximum_filter minimum_filter uniform_filter",
        _UNKNOWN,
        "Pad with np.pad, and reduce np.lib.stride_tricks.sliding_window_view of that.",
    ),
    (
        "dct idct dst idst fft2 ifft2 fftn ifftn rfft2 irfft2 rfftn irfftn",
        _UNKNOWN,
        "Write it with np.fft.fft or rfft, one axis at a time.",
    ),
    (
        "Polynomial",
        _UNKNOWN,
        "Keep the coefficients in an array, highest first, for np.polyval, np.polyder "
        "and np.convolve.",
    ),
    (
        "unique_values unique_counts unique_inverse unique_all setxor1d",
        _SHAPE,
        "Write it with np.unique(x, return_counts=True), np.searchsorted or np.isin.",
    ),
    (
        "zeros ones empty full eye identity tri indices linspace",
        _SHAPE,
        "Make it as large as any item needs, and mask the rest: np.arange(n) < length.",
    ),
    (
        "arange",
        _SHAPE,
        "Fix the count: start + step * np.arange(n), or np.linspace(start, stop, n).",
    ),
    (
        "fsolve root brenth ridder toms748 fixed_point leastsq",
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
        "BSpline make_interp_spline UnivariateSpline InterpolatedUnivariateSpline",
        _UNKNOWN,
        "Use scipy.interpolate.CubicSpline. Or turn a B-spline into a PPoly outside "
        "the function, with PPoly.from_spline.",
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
    if ".scimath." in name:
        return (
            "the dtype of what {name} returns differs from item to item",
            "Make the argument complex for all items, as in np.sqrt(x + 0j).",
        )
    for names, cause, fix in _REWRITES:
        if name.rpartition(".")[2] in names.split():
            return cause, fix
    module, _, function = name.rpartition(".")
    supported = [x.rpartition(".") for x in sorted(registered())]
    siblings = [each for owner, _, each in supported if owner == module]
    fix = "Write it in plain NumPy, with loops and branches if need be. "
    if module in ("scipy.fft", "scipy.signal") and (
        twins := [m for m, _, x in supported if x == function and m in _NUMPYS]
    ):
        fix = f"Use {twins[0]}.{function}. "
    elif 0 < len(siblings) <= _MOST_LISTED:
        fix += f"Of {module}, these work: {', '.join(siblings)}. "
    return _UNKNOWN, fix + (
        "docs/functions.md lists all that works. Or split the function, and make this "
        "call between two batched ones."
    )
