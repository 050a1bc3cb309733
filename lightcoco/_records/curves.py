"""The two cubic Bézier curves that outline a word."""

from __future__ import annotations

import numpy as np


class CurveSampler:
    """Samples all words of an image at once. Terms are summed in DeepSolo's order, so results agree to the bit."""

    def __init__(self, points: int) -> None:
        t = np.linspace(0, 1, points)
        bernstein = np.stack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
        # Axes: control point, step, side (top, bottom), coordinate. The bottom curve is stored running backwards.
        shape = (4, points, 2, 2)
        weights = np.stack([bernstein, bernstein[:, ::-1]], axis=-1)[..., None]
        sources = np.arange(16).reshape(2, 4, 2).transpose(1, 0, 2)[:, None]
        self._weights = np.broadcast_to(weights, shape).reshape(4, -1)
        self._sources = np.broadcast_to(sources, shape).reshape(4, -1)
        self._points = points

    def sample(self, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From (words, 16) controls: centre controls (words, 4, 2), boundary (words, 2N, 2), midline (words, N, 2)."""
        terms = controls.take(self._sources, axis=1)
        terms *= self._weights
        boundary = terms.sum(axis=1).reshape(-1, 2 * self._points, 2)
        corners = controls.reshape(-1, 8, 2)
        return (corners[:, :4] + corners[:, :3:-1]) / 2, boundary, (boundary[:, 0::2] + boundary[:, 1::2]) / 2
