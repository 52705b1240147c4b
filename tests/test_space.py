import itertools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedules.space import EmptySpaceError, Space

TILES = Space({"tile": [8, 16, 32], "unroll": [1, 2, 4]}, valid=lambda c: c["tile"] >= 4 * c["unroll"])
VAST = {f"knob{index}": range(10) for index in range(12)}


def distinct(configs):
    return len({repr(config) for config in configs}) == len(configs)


def test_listing_gives_the_legal_configs_in_order():
    pairs = [(8, 1), (8, 2), (16, 1), (16, 2), (16, 4), (32, 1), (32, 2), (32, 4)]
    assert list(TILES) == [{"tile": tile, "unroll": unroll} for tile, unroll in pairs]


@pytest.mark.parametrize(
    "config",
    [
        {"tile": 8, "unroll": 4},
        {"tile": 8, "unroll": True},
        {"tile": 8.0, "unroll": 1},
        {"tile": "8", "unroll": 1},
        {"tile": [8], "unroll": 1},
        {"tile": {"a": 8}, "unroll": 1},
        {"tile": None, "unroll": 1},
        {"tile": 8},
        {"tile": 8, "unroll": 1, "more": 0},
        [("tile", 8), ("unroll", 1)],
        None,
    ],
)
def test_anything_but_a_legal_config_is_not_in_the_space(config):
    assert config not in TILES


def test_values_match_by_type_at_any_depth():
    space = Space({"flag": [False, True, 1], "shape": [(1, 2), [3, 4]]})
    assert space.shape == (3, 2)
    assert {"shape": [3, 4], "flag": 1} in space
    assert {"flag": 0, "shape": (1, 2)} not in space
    assert {"flag": True, "shape": (True, 2)} not in space
    assert {"flag": True, "shape": [1, 2]} not in space


def test_numpy_values_and_repeats_become_plain_distinct_values():
    space = Space({"tile": np.array([4, 8, 4])})
    assert [(type(c["tile"]), c["tile"]) for c in space] == [(int, 4), (int, 8)]
    assert {"tile": np.int32(8)} in space
    assert {"tile": 8} in pickle.loads(pickle.dumps(space))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([8, 16],), TypeError, "knobs must map"),
        (({"tile": []},), ValueError, "'tile' must have at least one value"),
        (({"tile": 8},), TypeError, "'tile' must have a list of values, got 8"),
        (({"order": "ijk"},), TypeError, "'order' must have a list"),
        (({3: [1]},), TypeError, "name must be a string"),
        (({"tile": [8]}, "tile > 4"), TypeError, "valid must be a function"),
    ],
)
def test_a_bad_space_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        Space(*arguments)


def test_a_space_with_no_legal_config_says_so(monkeypatch):
    with pytest.raises(EmptySpaceError, match="rejects all 2"):
        Space({"tile": [8, 16]}, lambda _: False).sample(1)
    with pytest.raises(EmptySpaceError):
        Space({"tile": [8, 16]}, lambda _: False).closest({"tile": 8})
    monkeypatch.setattr("schedules.space._FIRST_PATIENCE", 5000)
    with pytest.raises(EmptySpaceError, match="1,000,000,000,000 combinations"):
        Space(VAST, lambda _: False).sample(1)


def test_samples_are_seeded_and_end_with_the_space():
    assert TILES.sample(5, seed=1) == TILES.sample(5, seed=1) != TILES.sample(5, seed=2)
    assert sorted(map(repr, TILES.sample(100))) == sorted(map(repr, TILES))


def test_every_needle_in_a_haystack_is_found():
    space = Space({"a": range(200), "b": range(200)}, lambda c: c["a"] * c["b"] == 193 * 7)
    assert sorted(config["a"] for config in space.sample(10)) == [7, 193]


@pytest.mark.parametrize(
    "valid",
    [None, lambda c: sum(c.values()) == 54, lambda c: sum(c.values()) <= 4],
    ids=["all", "some", "rare"],
)
def test_sampling_a_vast_space(valid):
    space = Space(VAST, valid)
    configs = space.sample(200)
    assert len(configs) == 200 and distinct(configs)
    assert all(config in space for config in configs)


def test_neighbours_are_legal_and_one_knob_away():
    assert TILES.neighbours({"tile": 16, "unroll": 4}) == [
        {"tile": 32, "unroll": 4},
        {"tile": 16, "unroll": 1},
        {"tile": 16, "unroll": 2},
    ]
    sizes = {config["size"] for config in Space({"size": range(100)}).neighbours({"size": 5})}
    assert sizes == {1, 3, 4, 6, 7, 9, 13, 21, 37, 69}
    with pytest.raises(ValueError, match="expected a legal config"):
        TILES.neighbours({"tile": 8, "unroll": 4})


@pytest.mark.parametrize(
    ("borrowed", "expected"),
    [
        ({"tile": 16, "unroll": 2}, (16, 2)),
        ({"tile": 4096, "unroll": 2, "lanes": 16}, (32, 2)),
        ({"tile": 15.0}, (16, 1)),
        ({"tile": 10**400, "unroll": [[2]]}, (32, 1)),
        ({"tile": math.nan, "unroll": True}, (8, 1)),
    ],
)
def test_closest_gives_the_spaces_own_values(borrowed, expected):
    config = TILES.closest(borrowed)
    assert config in TILES and tuple(config.values()) == expected


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    legal=st.sets(st.tuples(*[st.sampled_from([1, 2, 4, 8])] * 3), min_size=1),
    wanted=st.tuples(*[st.integers(0, 20)] * 3),
)
def test_no_legal_config_is_closer_than_the_closest(legal, wanted):
    def distance(values):
        return sum(abs(math.log2((1 + own) / (1 + other))) for own, other in zip(values, wanted, strict=True))

    space = Space(dict.fromkeys("abc", (1, 2, 4, 8)), lambda c: tuple(c.values()) in legal)
    found = tuple(space.closest(dict(zip("abc", wanted, strict=True))).values())
    assert found in legal and distance(found) == pytest.approx(min(map(distance, legal)))


def test_closest_when_everything_nearby_is_illegal():
    space = Space(VAST, lambda c: all(value >= 8 for value in itertools.islice(c.values(), 3)))
    assert list(space.closest(dict.fromkeys(VAST, 1)).values()) == [8, 8, 8] + [1] * 9
