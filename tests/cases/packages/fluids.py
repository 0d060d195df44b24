"""Functions of fluids."""

import fluids as fl

from tests.cases.published import args, logu

CASES = {"Colebrook": (fl.Colebrook, args(logu(4e3, 1e7), logu(1e-6, 1e-2)))}
