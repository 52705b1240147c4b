"""The CUDA templates' own IR, run by the emulator on random calls under random configs."""

import os
from dataclasses import replace

import numpy as np
import pytest
from scipy import special

import autotune as at
from autotune.runtime.host import named_target
from tests import cases
from tests.gpu import emulator
from tests.gpu.device import emulated_gpu

TARGETS = [named_target(name) for name in ("sm_75", "sm_80", "sm_90", "sm_80")]

#: Raise it for a longer search.
CASES = int(os.environ.get("AUTOTUNE_TEST_CASES", 180))


def has_no_cluster(config):
    return config.get("cluster", 1) == 1


def run_with_wide_indices(schedule, arrays, scalars):
    """The code that arrays of 2**31 lines and more get, which holds for small ones too."""
    variant = replace(schedule.variant, knobs=replace(schedule.variant.knobs, small=False))
    emulator.run(replace(schedule, variant=variant), arrays, scalars)


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_call_meets_the_contract(seed):
    runner = emulator.run if seed % 7 else run_with_wide_indices
    cases.check(seed, TARGETS[seed % len(TARGETS)], runner, has_no_cluster)


@pytest.mark.parametrize("shape", [(5, 197), (2, 40_000)])
def test_whole_calls_reach_the_device_at_any_alignment(shape):
    memory = np.random.default_rng(0).normal(size=np.prod(shape) + 4).astype(np.float32)
    with emulated_gpu() as on_gpu:
        for first in range(4):
            x = memory[first : first - 4].reshape(shape)
            y = at.softmax(on_gpu(x), temperature=2.0)
            np.testing.assert_allclose(y.get(), special.softmax(x.astype(np.float64) / 2, -1), 1e-5)
