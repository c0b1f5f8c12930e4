"""Every left-out residual of a ridge regression, from one decomposition."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamcp.lwo.lags import Floats
from streamcp.lwo.window import Window

CHUNK_FLOATS = 2_000_000
# Keeps a singular window solvable, so that it shows as a huge amplification.
JITTER = 1e-15
MAX_AMPLIFICATION = 1e6


def ridge_residuals(
    features: Floats, targets: Floats, window: Window, penalty: float, intercept: bool
) -> Floats:
    """Row k's residual under the fit without its window B: its row of (I − H_BB)⁻¹ E_B.

    A row is NaN where the formula would lose too many digits, as when a window holds the only rows that
    determine an unpenalised coefficient. The caller refits those.
    """
    root = _hat_root(features, penalty, intercept)
    if intercept:
        targets = targets - targets.mean(axis=0)
    errors = targets - root @ (root.T @ targets)
    # Rows of zeros leave the result as it is, and give the first and last windows the shape of the others.
    root_windows, error_windows = (
        sliding_window_view(np.pad(matrix, (window, (0, 0))), window.rows, axis=0)
        for matrix in (root, errors)
    )
    residuals = np.empty_like(errors)
    chunk = max(1, CHUNK_FLOATS // (window.rows * (root.shape[1] + errors.shape[1])))
    for start in range(0, len(errors), chunk):
        rows = slice(start, start + chunk)
        weights = _row_of_inverse(np.ascontiguousarray(root_windows[rows]), window.before)
        weights[np.abs(weights).max(axis=1) > MAX_AMPLIFICATION] = np.nan
        residuals[rows] = np.einsum("ktw,kw->kt", error_windows[rows], weights)
    return residuals


def _hat_root(features: Floats, penalty: float, intercept: bool) -> Floats:
    """Z such that the hat matrix is H = Z Zᵀ."""
    centred = features - features.mean(axis=0) if intercept else features
    basis, singular, _ = np.linalg.svd(centred, full_matrices=False)
    kept = singular > singular[0] * max(features.shape) * np.finfo(np.float64).eps
    root: Floats = basis[:, kept] * (singular[kept] / np.sqrt(singular[kept] ** 2 + penalty))
    return np.column_stack([root, np.full(len(root), len(root) ** -0.5)]) if intercept else root


def _row_of_inverse(blocks: Floats, row: int) -> Floats:
    """One row of (I − BᵀB)⁻¹ for each B of shape (rank, window), solved in the smaller dimension."""
    _, rank, window = blocks.shape
    unit = np.eye(window, 1, -row)
    transposed = blocks.transpose(0, 2, 1)
    if window <= rank:
        solved = np.linalg.solve(np.eye(window) * (1 + JITTER) - transposed @ blocks, unit)
    else:
        inner = np.eye(rank) * (1 + JITTER) - blocks @ transposed
        solved = unit + transposed @ np.linalg.solve(inner, blocks[:, :, row : row + 1])
    return np.asarray(solved[:, :, 0], dtype=np.float64)
