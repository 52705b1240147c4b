import json

import numpy as np
import pytest
from scipy.stats import kendalltau, spearmanr

from cost_model.dataset import Group, speeds
from cost_model.ensemble import Ensemble
from cost_model.evaluation import cross_validate, evaluate, summarise
from cost_model.smoother import Smoother
from cost_model.transfer import ModelError, TransferModel


def workload(seed):
    """Times on a scale of the workload's own, with the same causes as every other's."""
    random = np.random.default_rng(seed)
    rows = [{"waste": waste, "spill": spill, "idle": idle} for waste, spill, idle in random.random((60, 3))]
    scale = 10.0 ** random.integers(-6, 0)
    return Group(rows, [scale * (1 + 3 * row["waste"]) * (1 + (row["spill"] > 0.7)) for row in rows])


@pytest.fixture(scope="module")
def model():
    return TransferModel.train(map(workload, range(8)), revision="1", rounds=60)


def test_speeds_are_the_best_time_over_each_and_failures_score_nothing():
    assert speeds([4.0, None, 1.0]).tolist() == [0.25, 0, 1]
    assert speeds([None]).tolist() == [0]
    assert speeds([0.0, 1.0]).tolist() == [1, 0]


def test_the_ensemble_learns_and_its_members_differ():
    random = np.random.default_rng(0)
    features, unseen = random.random((2, 80, 3))
    members = Ensemble.fit(features, features[:, 0], random).predict(unseen)
    assert np.abs(members.mean(axis=0) - unseen[:, 0]).mean() < 0.06
    assert members.std(axis=0).min() > 0


def test_the_smoother_finds_the_knob_that_matters_and_doubts_what_is_far():
    coordinates = np.random.default_rng(0).integers(4, size=(40, 3)) / 6
    smoother = None
    for _ in range(5):
        smoother = Smoother.fit(coordinates, coordinates[:, 0], smoother)
    assert smoother.log_weights[0, 0] > smoother.log_weights[1:, 0].max()
    mean, deviation = smoother.predict(np.vstack([coordinates, np.ones(3)]))
    np.testing.assert_allclose(mean[:-1], coordinates[:, 0], atol=0.03)
    assert deviation[-1] > 2 * deviation[:-1].max()


def test_a_model_transfers_to_unseen_workloads(model):
    figures = evaluate(model, map(workload, range(100, 104)))
    assert (figures.workloads, figures.trials) == (4, 240)
    assert figures.pairwise_accuracy > 0.93 and figures.regret[5] < 0.02


def test_features_go_by_name(model):
    assert model.predict([{"waste": 0.1, "spill": 0.9}]) == model.predict([{"spill": 0.9, "waste": 0.1}])
    assert model.predict([]).shape == (0,)
    with pytest.raises(ModelError, match=r"without occupancy.*autotune model train"):
        model.predict([{"waste": 0.1, "occupancy": 0.5}])


@pytest.mark.parametrize("name", ["model.ubj", "model.json"])
def test_a_saved_model_predicts_the_same(model, tmp_path, name):
    model.save(tmp_path / name)
    loaded = TransferModel.load(tmp_path / name, revision="1", names=["waste", "spill", "idle"])
    rows = workload(50).rows
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert json.loads(loaded.booster.save_config())["learner"]["generic_param"]["nthread"] == "1"


@pytest.mark.parametrize("expected", [{"revision": "2"}, {"revision": "1", "names": ["waste", "spill"]}])
def test_a_model_of_other_features_is_refused(model, tmp_path, expected):
    model.save(tmp_path / "model.ubj")
    with pytest.raises(ModelError, match="autotune model train"):
        TransferModel.load(tmp_path / "model.ubj", **expected)


@pytest.mark.parametrize("name", ["model.ubj", "model.json"])
def test_a_damaged_model_is_refused(model, tmp_path, name):
    path = tmp_path / name
    model.save(path)
    whole = path.read_bytes()
    truncated = [whole[: len(whole) * tenths // 10] for tenths in range(10)]
    for content in [*truncated, b"{}", b"not a model"]:
        path.write_bytes(content)
        with pytest.raises(ModelError, match=r"damaged.*autotune model train"):
            TransferModel.load(path, revision="1")


def test_too_little_data_is_a_clear_error():
    with pytest.raises(ModelError, match="nothing to learn from"):
        TransferModel.train([Group([{"waste": 0.0}], [1.0])])
    with pytest.raises(ModelError, match="at least 2"):
        cross_validate([workload(0)])
    with pytest.raises(ValueError, match="a time for each of 1 rows"):
        Group([{"waste": 0.0}], [])


def test_cross_validation_never_trains_on_the_workload_that_it_scores():
    rows = [{"size": size} for size in range(20)]
    rising, falling = Group(rows, np.arange(1.0, 21)), Group(rows, np.arange(20.0, 0, -1))
    assert cross_validate([rising, falling]).pairwise_accuracy < 0.2
    assert cross_validate([rising, rising]).pairwise_accuracy > 0.8


def test_figures_on_a_worked_example():
    figures = summarise([(np.array([0.8, 0.9, 0.1, 0.1, 1.0]), np.array([1.0, 0.8, 0.4, 0.2, 0.0]))])
    assert figures.trials == 4
    assert figures.pairwise_accuracy == 4.5 / 6
    assert figures.pairwise_accuracy_near_best == 0
    assert figures.regret == pytest.approx({1: 0.25, 5: 0, 10: 0})


def test_figures_agree_with_scipy():
    scores, measured = np.random.default_rng(0).random((2, 200))
    assert summarise([(scores, measured)]).pairwise_accuracy == pytest.approx(
        (1 + kendalltau(scores, measured).statistic) / 2
    )
    assert summarise([(scores.round(1), measured)]).rank_correlation == pytest.approx(
        spearmanr(scores.round(1), measured).statistic
    )


def test_a_constant_model_earns_nothing():
    figures = summarise([(np.zeros(3), np.array([1.0, 0.5, 0.25]))])
    assert (figures.pairwise_accuracy, figures.rank_correlation) == (0.5, 0)
    assert figures.regret[1] == pytest.approx(3)
