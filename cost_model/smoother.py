"""A Gaussian process over knobs, which knows what trees do not: how far a config is from every trial."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

#: The share of the labels' variance put down to noise.
_NOISE = 0.02
#: Before any evidence, configs that differ wholly in every knob correlate as exp(-_REACH).
_REACH = 2.0
#: The variance of a log weight about that starting point, and how a fit climbs from it.
_WEIGHT_VARIANCE = 1.5
_STEPS, _RATE, _LONGEST_STEP = 3, 0.3, 0.4


@dataclass(frozen=True)
class Smoother:
    """Coordinates lie between 0 and 1. Each column has two weights: for how far off, and for off at all."""

    coordinates: np.ndarray
    log_weights: np.ndarray
    precision: np.ndarray
    coefficients: np.ndarray
    mean: float
    variance: float

    @classmethod
    def fit(cls, coordinates: np.ndarray, labels: np.ndarray, previous: Smoother | None = None) -> Smoother:
        """Take a few steps up the marginal likelihood, carrying on from the previous fit's weights."""
        gaps = np.abs(coordinates.T[:, :, None] - coordinates.T[:, None, :])
        distances = np.stack([gaps, gaps > 0], axis=1)
        usual = np.full(distances.shape[:2], np.log(_REACH / (2 * len(gaps))))
        log_weights = previous.log_weights if previous else usual
        centred = labels - labels.mean()
        for step in range(_STEPS + 1):
            correlation = np.exp(-np.tensordot(np.exp(log_weights), distances))
            precision = np.linalg.inv(correlation + _NOISE * np.eye(len(labels)))
            coefficients = precision @ centred
            variance = float(centred @ coefficients) / len(labels) + 1e-12
            if step < _STEPS:
                surprise = (np.outer(coefficients, coefficients) / variance - precision) * correlation
                slope = -np.tensordot(distances, surprise) * np.exp(log_weights) / 2
                slope -= (log_weights - usual) / _WEIGHT_VARIANCE
                log_weights = log_weights + np.clip(_RATE * slope, -_LONGEST_STEP, _LONGEST_STEP)
        return cls(coordinates, log_weights, precision, coefficients, float(labels.mean()), variance)

    def predict(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's expected label, and its standard deviation."""
        distance = np.zeros((len(coordinates), len(self.coordinates)))
        for asked, known, (far, off) in zip(
            coordinates.T, self.coordinates.T, np.exp(self.log_weights), strict=True
        ):
            values, inverse = np.unique(asked, return_inverse=True)  # a knob has few values
            gaps = np.abs(values[:, None] - known)
            distance += (far * gaps + off * (gaps > 0))[inverse]
        correlation = np.exp(-distance)
        unexplained = 1 - np.einsum("ij,ij->i", correlation @ self.precision, correlation)
        return self.mean + correlation @ self.coefficients, np.sqrt(self.variance * unexplained.clip(0))
