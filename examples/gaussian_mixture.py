"""Fit a mixture of 8 Gaussians to a million numbers, by expectation and maximisation.

python examples/gaussian_mixture.py [--points N] [--iterations N]
"""

import argparse
import statistics
import time

import numpy as np
from scipy.special import logsumexp

import autotune as at

COMPONENTS = 8


def scipy_iteration(x, weights, means, variances):
    log_scale = np.log(weights) - 0.5 * np.log(2 * np.pi * variances)
    log_joint = log_scale - (x[:, None] - means) ** 2 / (2 * variances)
    evidence = logsumexp(log_joint, axis=1, keepdims=True)
    shares = np.exp(log_joint - evidence)

    counts = shares.sum(axis=0)
    means = x @ shares / counts
    variances = (shares * (x[:, None] - means) ** 2).sum(axis=0) / counts
    return evidence.mean(), counts / len(x), means, variances


@at.fuse
def expect(x, log_scale, means, precisions):
    """Components go down the rows and points along them, so that every vector is full of points."""
    log_joint = log_scale[:, None] - (x - means[:, None]) ** 2 * precisions[:, None]
    return at.softmax(log_joint, axis=0), at.logsumexp(log_joint, axis=0)


@at.fuse
def maximise(x, shares):
    counts = at.sum(shares, axis=1)
    means = at.sum(shares * x, axis=1) / counts
    return counts, means, at.sum(shares * (x - means[:, None]) ** 2, axis=1) / counts


def autotune_iteration(x, weights, means, variances):
    log_scale = np.log(weights) - 0.5 * np.log(2 * np.pi * variances)
    shares, evidence = expect(x, log_scale, means, 0.5 / variances)
    counts, means, variances = maximise(x, shares)
    return evidence.mean(), counts / len(x), means, variances


def fit(iteration, x, iterations):
    """The log-likelihood and the parameters, and the median seconds of an iteration."""
    means = np.quantile(x, (np.arange(COMPONENTS) + 0.5) / COMPONENTS)
    parameters, seconds = (np.full(COMPONENTS, 1 / COMPONENTS), means, np.ones(COMPONENTS)), []
    for _ in range(iterations):
        start = time.perf_counter()
        likelihood, *parameters = iteration(x, *parameters)
        seconds.append(time.perf_counter() - start)
    return np.hstack([likelihood, *parameters]), statistics.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--iterations", type=int, default=7)
    options = parser.parse_args()

    random = np.random.default_rng(0)
    x = random.normal(3.0 * random.integers(COMPONENTS, size=options.points))

    expected, scipy_seconds = fit(scipy_iteration, x, options.iterations)
    found, seconds = fit(autotune_iteration, x, options.iterations)
    difference = np.abs(found - expected).max()
    print(f"SciPy     {scipy_seconds * 1e3:7.1f} ms an iteration")
    print(f"autotune  {seconds * 1e3:7.1f} ms an iteration: {scipy_seconds / seconds:.1f}x")
    print(f"The log-likelihood, {found[0]:.6f}, and the parameters differ by at most {difference:.1e}")
    if not difference < 1e-9:
        raise SystemExit("The answers should agree.")


if __name__ == "__main__":
    main()
