"""Compiled code for a whole family of processors, since images are built on one machine and run on others."""

import platform

from numba.core import config
from numba.core.codegen import get_host_cpu_features

# The x86-64 psABI's level 3, which Intel has had since Haswell and AMD since Excavator.
_X86_FEATURES = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"
FAMILY, _NEEDS = (
    ("x86-64-v3", _X86_FEATURES) if platform.machine() in ("x86_64", "AMD64") else ("generic", "")
)


def can_run_family(features: str) -> bool:
    return {f"+{name}" for name in _NEEDS.split()} <= set(features.split(","))


def family_environment() -> dict[str, str]:
    """What makes a new process compile for this processor's family, unless the user has chosen a target."""
    if config.CPU_NAME or config.CPU_FEATURES or not can_run_family(get_host_cpu_features()):
        return {}
    return {"NUMBA_CPU_NAME": FAMILY, "NUMBA_CPU_FEATURES": ""}
