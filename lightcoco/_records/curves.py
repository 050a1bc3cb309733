"""The two cubic Bézier curves that outline a word."""

from __future__ import annotations

import numpy as np


class CurveSampler:
    """Samples all words of an image at once, with DeepSolo's roundings.

    Each weight, product and sum is formed in DeepSolo's order, so the points agree to the last bit. A matrix product
    would be faster, but it rounds differently.
    """

    def __init__(self, points: int) -> None:
        u = np.linspace(0, 1, points)
        bernstein = np.stack([(1 - u) ** 3, 3 * u * (1 - u) ** 2, 3 * u**2 * (1 - u), u**3])
        # By term, point and side. The bottom curve is stored running backwards, so its weights are reversed.
        sides = np.stack([bernstein, bernstein[:, ::-1]], axis=2)
        self._weights = np.repeat(sides, 2, axis=2).reshape(4, 1, 4 * points)
        # Which of a word's 16 numbers each weight multiplies.
        self._columns = np.tile([0, 1, 8, 9], points) + 2 * np.arange(4)[:, None]

    def sample(self, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From (words, 16) controls: centre controls (words, 4, 2), boundary (words, 2N, 2), midline (words, N, 2)."""
        words = len(controls)
        terms = controls.take(self._columns, axis=1).swapaxes(0, 1) * self._weights
        boundary = terms[0] + terms[1]
        boundary += terms[2]
        boundary += terms[3]
        # As complex numbers, points add in one loop and not in many of two steps.
        sampled, corners = boundary.view(complex), np.ascontiguousarray(controls).view(complex)
        centre = (corners[:, :4] + corners[:, :3:-1]).view(float) / 2
        midline = (sampled[:, ::2] + sampled[:, 1::2]).view(float) / 2
        return centre.reshape(words, 4, 2), boundary.reshape(words, -1, 2), midline.reshape(words, -1, 2)
