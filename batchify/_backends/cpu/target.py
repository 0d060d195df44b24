"""What the emitter needs to know of a processor."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Target:
    """A processor, by LLVM's names. `features` is like ``"+avx2,-avx512f"``."""

    triple: str
    cpu: str
    features: str

    @cached_property
    def _features(self) -> frozenset[str]:
        return frozenset(self.features.split(","))

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self._features

    @property
    def _arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple

    @property
    def vector_bytes(self) -> int:
        return 64 if self._has("avx512f") else 32 if self._has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self._arm or self._has("avx512f") else 16

    @property
    def has_fma(self) -> bool:
        return self._arm or self._has("fma")

    @property
    def converts_float16(self) -> bool:
        return self._arm or self._has("f16c")

    @property
    def converts_int64(self) -> bool:
        return self._arm or self._has("avx512dq")

    @property
    def function_attributes(self) -> str:
        """Without these, LLVM splits 512-bit vectors on most Intel processors."""
        bits = 8 * self.vector_bytes
        return f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
