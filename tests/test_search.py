import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from optuna.trial import TrialState

from autotune.search import STRATEGIES, Search, SearchError, search
from schedules.space import EmptySpaceError, Space

ROOT = Path(__file__).parent.parent
SMALL = Space(
    {"tile": [32, 8, 16], "unroll": [1, 2, 4], "order": ["ij", (1, 0), None]},
    valid=lambda c: c["tile"] >= 4 * c["unroll"],
)
LARGE = Space({name: range(1, 9) for name in "abcdef"}, valid=lambda c: c["a"] != c["b"])
OPTIMUM = {"a": 3, "b": 6, "c": 7, "d": 2, "e": 5, "f": 3}

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def small_seconds(config):
    return config["tile"] / config["unroll"] ** 2 + (config["order"] is not None)


def bowl(config):
    return 1 + sum((config[name] - best) ** 2 for name, best in OPTIMUM.items()) / 20


def configs_of(result):
    return [trial.config for trial in result.trials]


def median_best(trials, **options):
    return np.median([search(LARGE, bowl, trials, seed=seed, **options).seconds for seed in range(5)])


@every_strategy
def test_a_large_budget_measures_each_legal_config_once(strategy, capfd):
    result = search(SMALL, small_seconds, 100, strategy=strategy)
    assert sorted(map(repr, configs_of(result))) == sorted(map(repr, SMALL))
    assert (result.config, result.seconds) == ({"tile": 16, "unroll": 4, "order": None}, 1)
    assert [trial.user_attrs["config"] for trial in result.study.trials] == configs_of(result)
    assert result.study.best_value == 1
    assert capfd.readouterr() == ("", "")


@every_strategy
def test_the_least_budget_and_the_least_spaces(strategy):
    assert len(search(SMALL, small_seconds, 1, strategy=strategy).trials) == 1
    assert search(Space({"tile": [8]}), lambda _: 2.0, strategy=strategy).config == {"tile": 8}
    assert search(Space({}), lambda _: 2.0, strategy=strategy).config == {}
    with pytest.raises(EmptySpaceError, match="no config is legal"):
        search(Space({"tile": [8, 16]}, lambda _: False), small_seconds, strategy=strategy)


@every_strategy
@pytest.mark.parametrize("valid", [None, lambda c: sum(c.values()) <= 5], ids=["dense", "sparse"])
def test_a_trillion_combinations(strategy, valid):
    space = Space({f"knob{index}": range(10) for index in range(12)}, valid)
    configs = configs_of(search(space, lambda c: 1 + c["knob3"], 15, strategy=strategy))
    assert len(set(map(repr, configs))) == 15 and all(config in space for config in configs)


@pytest.mark.parametrize("strategy", ["xgboost", "tpe", "random"])
def test_a_seed_fixes_the_search(strategy):
    one, same, other = (configs_of(search(LARGE, bowl, 14, strategy=strategy, seed=s)) for s in (1, 1, 2))
    assert one == same != other


def test_grid_goes_in_order():
    assert configs_of(search(SMALL, small_seconds, 10, strategy="grid")) == list(SMALL)[:10]


def test_a_study_that_is_not_kept_stays_small_and_holds_the_best():
    searcher, times = Search(LARGE, strategy="random", keeps_study=False), {}
    for _ in range(600):
        config = searcher.ask()
        times[repr(config)] = bowl(config)
        searcher.tell(config, bowl(config))
        assert len(searcher.study.get_trials(deepcopy=False)) <= 256
    assert len(times) == 600 and searcher.study.best_value == min(times.values())


def test_the_model_beats_the_baselines():
    assert median_best(50) < min(median_best(50, strategy="tpe"), median_best(100, strategy="random"))


def test_a_right_prior_wins_the_first_trial():
    assert median_best(1, prior=lambda configs: [1 / bowl(config) for config in configs]) == 1


def test_a_wrong_prior_is_overcome():
    wrong = median_best(60, prior=lambda configs: [min(1, bowl(config) / 7) for config in configs])
    assert wrong <= 1.15


def test_features_reveal_what_the_knobs_hide():
    def hidden(config):
        return hash(tuple(config.values())) % 100

    def mean_of_late_trials(**options):
        trials = search(LARGE, lambda c: 1 + hidden(c) / 20, 50, **options).trials
        return np.mean([hidden(trial.config) for trial in trials[25:]])

    assert mean_of_late_trials(features=lambda c: {"hidden": hidden(c), "wild": math.inf}) < 25
    assert mean_of_late_trials() > 35


@every_strategy
def test_failures_cost_a_trial_and_no_more(strategy):
    def measure(config):
        if config["tile"] == 16:
            raise MemoryError("too big")
        return small_seconds(config)

    result = search(SMALL, measure, 100, strategy=strategy)
    assert result.seconds == 2
    assert [trial.error for trial in result.trials if trial.seconds is None] == ["MemoryError: too big"] * 9
    assert len(result.study.get_trials(states=[TrialState.FAIL])) == 9


def test_if_every_trial_fails_the_error_counts_kinds_and_shows_the_first():
    def measure(config):
        return {32: lambda: 1 / 0, 8: lambda: None, 16: lambda: math.nan}[config["tile"]]()

    message = r"9 ZeroDivisionError, 9 ValueError, 6 TypeError.*'tile': 32.*division by zero"
    with pytest.raises(SearchError, match=message) as caught:
        search(SMALL, measure, strategy="grid")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(SearchError, match="20 ValueError"):
        search(LARGE, lambda _: -1.0, 20)


@pytest.mark.parametrize("measure", [lambda _: 1.0, lambda c: c["a"] - 1], ids=["flat", "zero"])
def test_degenerate_times(measure):
    assert search(LARGE, measure, 30).seconds == measure({"a": 1})


def test_measure_may_change_its_config():
    assert search(SMALL, lambda config: config.pop("tile"), 10).config in SMALL


def test_a_time_limit_ends_the_search():
    assert len(search(LARGE, bowl, 1000, seconds=1e-9).trials) == 1


def test_a_search_carries_on_from_earlier_trials():
    earlier = search(SMALL, small_seconds, 10)
    later = search(SMALL, small_seconds, 100, history=earlier.trials)
    assert later.trials[:10] == earlier.trials and len(later.trials) == len(list(SMALL))


@every_strategy
def test_first_leads_and_history_is_never_proposed(strategy):
    configs, stray = list(SMALL), {"tile": True}
    history = [(configs[0], 1.0), (configs[1], None), (configs[0], 2.0), (stray, 0.1)]
    searcher = Search(SMALL, strategy=strategy, history=history, first=[stray, *configs[5::-5], configs[5]])
    proposed = list(iter(searcher.ask, None))  # none is told, so all are out at once
    assert proposed[0] == configs[5]
    assert sorted(map(repr, proposed)) == sorted(map(repr, configs[2:]))
    assert searcher.ask() is None


def test_a_long_history_guides_the_first_trials():
    history = [(config, bowl(config)) for config in LARGE.sample(400)]
    searcher = Search(LARGE, history=history)
    assert np.median([bowl(searcher.ask()) for _ in range(6)]) < np.quantile([s for _, s in history], 0.05)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"space": {"tile": [8]}}, TypeError, "space must be"),
        ({"measure": 3}, TypeError, "measure must be"),
        ({"trials": 0}, ValueError, "trials must be"),
        ({"seconds": -1}, ValueError, "seconds must be"),
        ({"seed": -1}, ValueError, "seed must be"),
        ({"strategy": "xgb"}, ValueError, "xgboost, tpe, random, grid; got 'xgb'"),
        ({"first": [{"tile": 7}]}, ValueError, "first must hold legal configs"),
        ({"prior": lambda configs: [1.0]}, ValueError, "prior must score each"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        search(**{"space": SMALL, "measure": small_seconds} | options)


def test_the_benchmark_replays_a_folder(tmp_path):
    (tmp_path / "toy.csv").write_text("tile,order,milliseconds\n8,ij,2.0\n8,ji,\n16,ij,1.0\n")
    command = [sys.executable, ROOT / "benchmarks/search.py", tmp_path, "--seeds", "2", "--trials", "8"]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert output.count("1.000") == 4 * len(STRATEGIES)


def test_the_example_runs():
    command = [sys.executable, ROOT / "examples/tune_compression.py"]
    assert "tuned" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_public_name_is_the_function_whichever_is_imported_first():
    code = "import autotune.search.study, autotune as at; print(at.search(at.Space({'a': [1]}), len).seconds)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output == "1.0\n"
