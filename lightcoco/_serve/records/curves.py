"""The two cubic Bézier curves that outline a word."""

from __future__ import annotations

from typing import Any

import numpy as np

from lightcoco import _kernel


class CurveSampler:
    """Each weight, product and sum is formed in DeepSolo's order, so the points agree with its own to the last bit."""

    def __init__(self, points: int) -> None:
        u = np.linspace(0, 1, points)
        self._weights = np.stack([(1 - u) ** 3, 3 * u * (1 - u) ** 2, 3 * u**2 * (1 - u), u**3], axis=1)
        self._midline = 4 + 2 * points

    def sample(self, curves: list[list[Any]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From 16 numbers a word: centre controls (words, 4, 2), boundary (words, 2N, 2), midline (words, N, 2)."""
        points = np.empty((len(curves), self._midline + len(self._weights), 2))
        _kernel.backend.sample_curves(curves, self._weights, points)
        return points[:, :4], points[:, 4 : self._midline], points[:, self._midline :]
