"""One conformal method per file, all behind `interface.py` and listed in `registry.py`."""

from streamcp.methods.base.interface import MAX_COVARIATES
from streamcp.methods.registry import DEFAULT_METHOD

__all__ = ["DEFAULT_METHOD", "MAX_COVARIATES"]
