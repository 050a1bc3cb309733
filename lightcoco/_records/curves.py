"""The two cubic Bézier curves that outline a word."""

from __future__ import annotations

import numpy as np


class CurveSampler:
    """Every derived point is linear in the control points, so one matrix product serves all words of an image."""

    def __init__(self, points: int) -> None:
        t = np.linspace(0, 1, points)[:, None]
        bernstein = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
        top, bottom = np.eye(8)[:4], np.eye(8)[:3:-1]  # the bottom curve is stored running backwards
        centre = (top + bottom) / 2
        boundary = np.stack([bernstein @ top, bernstein @ bottom], axis=1).reshape(-1, 8)
        self._weights = np.kron(np.vstack([centre, boundary, bernstein @ centre]).T, np.eye(2))
        self._midline = 4 + 2 * points

    def sample(self, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From (words, 16) controls: centre controls (words, 4, 2), boundary (words, 2N, 2), midline (words, N, 2)."""
        points = (controls @ self._weights).reshape(len(controls), -1, 2)
        return points[:, :4], points[:, 4 : self._midline], points[:, self._midline :]
