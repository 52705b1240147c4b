"""Optimal transport from a million points to 16 sites, by Sinkhorn's algorithm in the log domain.

python examples/sinkhorn.py [--points N] [--iterations N]
"""

import argparse
import statistics
import time

import numpy as np
from scipy.special import logsumexp

import autotune as at

SITES, EPSILON = 16, 0.05


def scipy_iteration(cost, log_a, log_b, g):
    f = EPSILON * (log_a - logsumexp((g - cost) / EPSILON, axis=1))
    g = EPSILON * (log_b - logsumexp((f[:, None] - cost) / EPSILON, axis=0))
    return f, g


@at.fuse
def update_points(cost, log_a, g):
    return EPSILON * (log_a - at.logsumexp((g - cost) / EPSILON, axis=1))


@at.fuse
def update_sites(cost, log_b, f):
    return EPSILON * (log_b - at.logsumexp((f[:, None] - cost) / EPSILON, axis=0))


def autotune_iteration(cost, log_a, log_b, g):
    f = update_points(cost, log_a, g)
    return f, update_sites(cost, log_b, f)


def solve(iteration, cost, log_a, log_b, iterations):
    """The two potentials, and the median seconds of an iteration."""
    g, seconds = np.zeros(SITES), []
    for _ in range(iterations):
        start = time.perf_counter()
        f, g = iteration(cost, log_a, log_b, g)
        seconds.append(time.perf_counter() - start)
    return (f, g), statistics.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--iterations", type=int, default=7)
    options = parser.parse_args()

    random = np.random.default_rng(0)
    points, sites = random.random((options.points, 2)), random.random((SITES, 2))
    cost = ((points[:, None] - sites) ** 2).sum(axis=-1)
    problem = cost, np.full(len(points), -np.log(len(points))), np.log(random.dirichlet(np.full(SITES, 5)))

    expected, scipy_seconds = solve(scipy_iteration, *problem, options.iterations)
    found, seconds = solve(autotune_iteration, *problem, options.iterations)
    difference = max(np.abs(ours - theirs).max() for ours, theirs in zip(found, expected, strict=True))
    print(f"SciPy     {scipy_seconds * 1e3:7.1f} ms an iteration")
    print(f"autotune  {seconds * 1e3:7.1f} ms an iteration: {scipy_seconds / seconds:.1f}x")
    print(f"The potentials differ by at most {difference:.1e}")
    if not difference < 1e-10:
        raise SystemExit("The answers should agree.")


if __name__ == "__main__":
    main()
