"""Everything that can be timed. A library is imported only when its turn comes."""

import importlib
from typing import NamedTuple


class Contender(NamedTuple):
    title: str
    module: str
    function: str = "prepare"
    options: tuple = ()
    default_on: tuple = ("cpu", "cuda")
    eager: bool = False  # On a CPU its first call is as good a sample as any.

    def prepare(self, cell):
        module = importlib.import_module(f"benchmarks.{self.module}")
        return getattr(module, self.function)(cell, *self.options)


_CPU, _GPU = ("cpu",), ("cuda",)

OURS = {
    "batchify": Contender("batchify", "ours", "call"),
    "into": Contender("`f.into`", "ours", "into", default_on=_CPU),
    "raise": Contender('`"raise"`', "ours", "call", ("auto", "raise"), _GPU),
    "fused": Contender("fused", "ours", "call", ("fused",), ()),
    "replay": Contender("replay", "ours", "call", ("replay",)),
}
LIBRARIES = {
    "jax": Contender("JAX", "peers.with_jax"),
    "torch": Contender("PyTorch", "peers.with_torch", eager=True),
    "compile": Contender("torch.compile", "peers.with_torch", "prepare", (True,), _GPU),
    "numpy": Contender("NumPy", "peers.with_numpy", default_on=_CPU, eager=True),
}
SPECIALISTS = {
    "numba": Contender("Numba", "peers.with_numba", default_on=_CPU),
    "simdkalman": Contender(
        "simdkalman", "peers.with_simdkalman", default_on=_CPU, eager=True
    ),
    "loop": Contender("Python loop", "peers.with_numpy", "prepare_loop"),
}
CONTENDERS = OURS | LIBRARIES | SPECIALISTS
