"""Functions of sgp4, utm and fluids that people call in a Python loop.

A case is the library's own function, or a wrapper that fixes its shared arguments.
"""

import fluids as fl
import numpy as np
import sgp4.ext as sgp4x
import sgp4.model as sgp4
import utm

from tests.cases.case import Case
from tests.cases.libraries import rotation


def args(*specs):
    """(low, high) is a uniform Python float; anything else is called with the rng."""
    return lambda r: tuple(
        float(r.uniform(*s)) if isinstance(s, tuple) else s(r) for s in specs
    )


def logu(low, high):
    return lambda r: float(np.exp(r.uniform(np.log(low), np.log(high))))


def propagate(drag, e, argp, incl, anomaly, motion, node, minutes):
    sat = sgp4.Satrec()
    sat.sgp4init(
        sgp4.WGS72,
        "i",
        5,
        25000.5,
        drag,
        0.0,
        0.0,
        e,
        argp,
        incl,
        anomaly,
        motion,
        node,
    )
    return sat.sgp4_tsince(minutes)


TURN = (0, 6.28)
RE, ROUGH = logu(500, 1e7), logu(1e-6, 1e-2)


def atmosphere(z):
    a = fl.ATMOSPHERE_1976(z)
    return a.T, a.P, a.rho, a.mu


def orbit(r):
    R = rotation(r)
    return R[0] * r.uniform(6900, 9000), R[1] * 7 + 0.3 * r.normal(size=3)


CASES = {
    "utm.from_latlon": Case(
        lambda lat, lon: utm.from_latlon(lat, lon)[:3], args((-79, 83), (-179, 179))
    ),
    "utm.to_latlon": Case(
        lambda e, n: utm.to_latlon(e, n, 32, "U"), args((3e5, 7e5), (5.4e6, 6.1e6))
    ),
    "sgp4.Satrec_propagate": Case(
        propagate,
        args(
            *[(1e-5, 1e-4), (1e-4, 0.02), TURN, (0.1, 1.8)],
            *[TURN, (0.05, 0.064), TURN, (0, 1440)],
        ),
    ),
    "sgp4.rv2coe": Case(lambda r, v: sgp4x.rv2coe(r, v, 398600.8), orbit),
    "fluids.friction_factor": Case(fl.friction_factor, args(RE, ROUGH)),
    "fluids.one_phase_dP": Case(
        lambda m, rho, mu, D: fl.one_phase_dP(m, rho, mu, D, roughness=4.5e-5, L=10.0),
        args(logu(0.01, 20), (700, 1100), logu(3e-4, 1e-2), (0.02, 0.3)),
    ),
    "fluids.drag_sphere": Case(fl.drag_sphere, args(logu(1e-3, 1e6))),
    "fluids.v_terminal": Case(
        lambda D, rhop: fl.v_terminal(D, rhop, 1000.0, 1e-3),
        args(logu(1e-5, 1e-2), (1500, 8000)),
    ),
    "fluids.Friedel": Case(
        lambda m, x, D: fl.Friedel(m, x, 915.0, 2.67, 180e-6, 14e-6, 0.0487, D),
        args((0.1, 2), (0.05, 0.95), (0.02, 0.1)),
    ),
    "fluids.ATMOSPHERE_1976": Case(atmosphere, args((0, 80000))),
    "fluids.size_control_valve_l": Case(
        lambda P1, P2, Q: fl.size_control_valve_l(
            965.4, 70.1e3, 22120e3, 3.1472e-4, P1, P2, Q, 0.1, 0.1, 0.1, 0.6, 0.98
        ),
        args((6e5, 9e5), (2e5, 5e5), (0.01, 0.1)),
    ),
    "fluids.bend_rounded": Case(
        lambda D, angle, Re: fl.bend_rounded(D, angle, Re=Re, bend_diameters=5.0),
        args((0.02, 0.5), (10, 180), logu(1e4, 1e7)),
    ),
}
