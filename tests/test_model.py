"""Features, transfer, predictions and `autotune model`."""

import itertools
import json
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import autotune as at
from autotune.arguments import Call
from autotune.cli import main
from autotune.log import reading, writing
from autotune.log.lookup import choose
from autotune.log.record import OK, Record, Setting, Timing, logged_target
from autotune.model import collection, corpus, prior, store, workloads
from autotune.model.assessment import assess
from autotune.model.prediction import pick
from autotune.runtime.host import cpu_target, named_target
from cost_model.transfer import TransferModel
from schedules import features, templates
from tests.processes import run_python

HERE, GPU = cpu_target(), named_target("sm_90")
SHIPPED_MODELS, SHIPPED_LOGS = store.SHIPPED_MODELS, store.SHIPPED_LOGS


def softmax(*shape, axis=-1):
    (step,) = Call.of("softmax", [at.Spec(shape)], {"axis": axis}).plan.steps
    return step.workload


def records(workload, prefetch=4096, target=HERE, count=40, role="trial"):
    """Trials on an imagined machine, where one prefetch distance doubles the speed and unrolling costs."""
    setting = Setting(workload, logged_target(target), templates.REVISION, "warm")
    default = templates.default(workload, target)

    def cost(config):
        return (1 + config["unroll"] / 50) / (2 if config["prefetch"] == prefetch else 1)

    return [
        Record(
            setting,
            c,
            role,
            "1" if role == "trial" else "2",
            "x",
            OK,
            Timing(1e-5, 1e-5, 1e-5),
            cost(default) / cost(c),
        )
        for c in [default, *templates.space(workload, target).sample(count, workload.elements)]
    ]


def lessons(**options):
    return [record for n in range(5) for record in records(softmax(50 + n, 300 + 64 * n), **options)]


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    """An empty default log, and nothing shipped."""
    path = tmp_path / "log.jsonl"
    path.touch()
    monkeypatch.setenv("AUTOTUNE_LOG", str(path))
    monkeypatch.setattr(store, "SHIPPED_MODELS", tmp_path / "shipped")
    monkeypatch.setattr(store, "SHIPPED_LOGS", tmp_path / "shipped")
    return path


@pytest.fixture(scope="module")
def model():
    return store.train(corpus.gather(lessons()), rounds=40)


@pytest.fixture
def shipped(model):
    model.save(store.model_in(store.SHIPPED_MODELS, "cpu"))


@pytest.mark.parametrize("target", [HERE, named_target("apple-m1"), GPU], ids=lambda target: target.name)
def test_features_are_finite_with_one_set_of_names_and_tell_configs_apart(target):
    names = set()
    for _, job in itertools.islice(workloads.jobs(corpus.kind_of(target), 3), 40):
        configs = templates.space(job.workload, target).sample(8)
        rows = [templates.features(job.workload, target, config) for config in configs]
        assert all(map(math.isfinite, itertools.chain(*(row.values() for row in rows))))
        assert len({tuple(row.values()) for row in rows}) == len(configs)
        names |= set(map(frozenset, rows))
    assert len(names) == 1


@pytest.mark.parametrize("target", [HERE, GPU], ids=["cpu", "cuda"])
@pytest.mark.parametrize("shape", [(1,), (3, 1), (5, 0), (2**20, 2**20)])
def test_features_of_extreme_shapes(target, shape):
    for step in Call.of("sum(x, axis=-1)", [at.Spec(shape)], {}).plan.steps:
        row = templates.features(step.workload, target, templates.default(step.workload, target))
        assert all(map(math.isfinite, row.values()))
        assert (row["estimated_seconds_over_default"], row["knobs_changed"]) == (1, 0)


def test_features_see_wasted_lanes_idle_threads_and_an_empty_gpu():
    target, workload = replace(named_target("haswell"), threads=4), softmax(1, 9)
    config = templates.default(workload, target) | {"lanes": 8, "threads": 4}
    row = templates.features(workload, target, config)
    assert (row["lane_use"], row["thread_share"]) == (9 / 16, 1 / 4)
    workload = softmax(1, 2**22)
    spread = templates.default(workload, GPU)
    alone = templates.features(workload, GPU, spread | {"parts": 1, "cluster": 1})
    assert alone["balance"] == 1 / GPU.multiprocessors
    assert alone["estimated_seconds_over_default"] > 10


def test_generated_workloads_are_seeded_and_broad():
    first, again, other = (list(itertools.islice(workloads.jobs("cpu", seed), 150)) for seed in (0, 0, 1))
    assert first == again != other
    found = [job.workload for _, job in first]
    assert {own.program.kind for own in found} == {"rows", "columns", "broadcast"}
    assert {"float16", "bfloat16", "float32", "float64"} < {own.program.outputs[0].dtype for own in found}
    assert min(own.bytes_moved for own in found) < 2**14 < 2**25 < max(own.bytes_moved for own in found)


def test_an_old_record_serves_if_it_lacks_a_knob_and_not_if_it_is_illegal():
    default, old, illegal = records(softmax(64, 300), count=2)
    plain = default.config | {"unroll": 2, "store": "plain"}
    old = replace(old, config={name: value for name, value in plain.items() if name != "store"})
    (trials,) = corpus.gather([default, old, replace(illegal, config=illegal.config | {"lanes": 7})])
    assert trials.configs == [default.config, plain]


def test_without_a_model_predict_gives_the_default_and_says_so():
    assert at.load(at.softmax, at.Spec((60, 500)), missing="predict").origin == "default"
    assert prior.prior_model(softmax(60, 500), HERE, reading.locate(None)) is None


def test_a_predicted_kernel_is_right_at_any_shape(shipped):
    x = np.random.default_rng(0).normal(size=(60, 500)).astype("float32")
    kernel = at.load(at.softmax, x, missing="predict")
    assert (kernel.origin, kernel.config["prefetch"]) == ("predicted", 4096)
    for part in (x, x[:7, :33].copy()):
        exact = np.exp(part.astype(float))
        np.testing.assert_allclose(kernel(part), exact / exact.sum(-1, keepdims=True), rtol=1e-5)


def test_a_tuned_config_comes_before_a_prediction(shipped, log):
    writing.append(log, records(softmax(60, 500), count=0))
    assert choose(softmax(60, 500), HERE, missing="predict").origin == "tuned"


def test_a_prediction_must_beat_the_default_clearly():
    default, other = {"unroll": 1}, {"unroll": 2}
    assert pick([(default, 0.9), (other, 0.91)], default) == default
    assert pick([(default, 0.9), (other, 0.99)], default) == other


def test_other_hardware_keeps_the_default_threads(shipped):
    workload, target = softmax(4000, 500), replace(named_target("apple-m1"), threads=64)
    choice = choose(workload, target, missing="predict")
    assert choice.origin == "predicted"
    assert choice.config in templates.space(workload, target)
    assert choice.config["threads"] == templates.default(workload, target)["threads"]


def test_a_second_process_finds_the_prediction_without_xgboost(model):
    model.save(store.own_model("cpu"))
    program = """
        kernel = at.load(at.softmax, at.Spec((61, 500)), missing="predict")
        print(kernel.origin, kernel.config, {"xgboost", "optuna"} & set(sys.modules))
    """
    config = choose(softmax(61, 500), HERE, missing="predict").config
    assert run_python(program) == f"predicted {config} {{'xgboost'}}"
    assert run_python(program) == f"predicted {config} set()"


def test_a_trained_model_replaces_the_shipped_one_and_its_cached_answers(shipped, log, tmp_path, capsys):
    calls = tmp_path / "calls.toml"
    calls.write_text('[calls]\none = { op = "softmax", inputs = [[60, 500]] }')

    def compiled():
        capsys.readouterr()
        assert main(["compile", "--workloads", str(calls), "--missing", "predict", "--json"]) == 0
        (entry,) = json.loads(capsys.readouterr().out)
        return entry["origin"], entry["config"]["prefetch"]

    assert compiled() == ("predicted", 4096)
    writing.append(log, lessons(prefetch=256))
    assert main(["model", "train"]) == 0
    assert compiled() == ("predicted", 256)


@pytest.mark.parametrize("fault", ["features", "revision", "damage"])
def test_an_unfit_model_is_passed_over_with_advice(shipped, fault):
    groups = [own.group for own in corpus.gather(records(softmax(64, 300), prefetch=256))]
    if fault == "features":
        groups = [replace(group, rows=[row | {"gone": 1} for row in group.rows]) for group in groups]
    revision = "0" if fault == "revision" else features.REVISION
    TransferModel.train(groups, revision=revision, rounds=5).save(store.own_model("cpu"))
    if fault == "damage":
        store.own_model("cpu").write_bytes(b"{torn")
    with pytest.warns(RuntimeWarning, match="autotune model train"):
        assert choose(softmax(60, 500), HERE, missing="predict").config["prefetch"] == 4096


def test_a_search_starts_from_the_model(shipped, log):
    at.tune(at.softmax, at.Spec((60, 500)), trials=2)
    assert reading.read(log).records[1].config["prefetch"] == 4096


@pytest.mark.parametrize("has_model", [False, True])
def test_the_log_teaches_the_prior(request, log, has_model):
    if has_model:
        request.getfixturevalue("shipped")
    writing.append(log, lessons(prefetch=256))
    workload = softmax(60, 500)
    guess = prior.guidance(workload, HERE, prior.prior_model(workload, HERE, log))["prior"]
    taught, other = guess([templates.default(workload, HERE) | {"prefetch": n} for n in (256, 2048)])
    assert taught > 1.3 * other


@pytest.mark.usefixtures("shipped")
def test_a_log_that_bears_the_model_out_only_corrects_it(log):
    workload = softmax(60, 500)
    stored, taught = store.current(workload, HERE), []
    for record in lessons(count=63):
        setting = record.setting
        (speed,) = stored.predict([templates.features(setting.workload, HERE, record.config)])
        taught.append(replace(record, speedup=float(speed) * (1 + (record.config["prefetch"] > 1024))))
    writing.append(log, taught)
    refined = prior.prior_model(workload, HERE, log)
    assert refined.booster.num_boosted_rounds() > stored.booster.num_boosted_rounds()
    configs = [templates.default(workload, HERE) | {"prefetch": n} for n in (2048, 256)]
    rows = [templates.features(workload, HERE, config) for config in configs]
    assert np.divide(*refined.predict(rows)) > 1.1 * np.divide(*stored.predict(rows))


def test_a_large_log_gives_its_relatives_first(log, monkeypatch):
    monkeypatch.setattr(prior, "_MOST_TRIALS", 20)
    relative, stranger = softmax(64, 300), softmax(64, 300, axis=0)
    writing.append(log, [*records(relative), *records(stranger), *records(softmax(60, 500))])
    (lines,) = prior._lessons(softmax(60, 500), HERE, log)
    assert {record.setting.workload for record in corpus.parsed(lines)} == {relative}


def test_held_out_figures_and_their_ceiling():
    repeats = records(softmax(50, 300), role="finalist")
    found = assess(corpus.gather(lessons() + repeats), folds=2)
    assert (found.model.workloads, found.ceiling.workloads, found.ceiling.pairwise_accuracy) == (5, 1, 1)
    assert found.model.pairwise_accuracy > 0.8
    assert found.predicted_over_tuned < 1.1 < 1.9 < found.default_over_tuned


def test_evaluate_prints_its_figures_or_says_what_it_lacks(log, capsys):
    assert main(["model", "evaluate"]) == 2
    assert "at least 2" in capsys.readouterr().err
    writing.append(log, lessons(count=10))
    assert main(["model", "evaluate", "--folds", "2"]) == 0
    assert "pairwise accuracy" in capsys.readouterr().out


@pytest.mark.parametrize("children", [1, 2])
def test_collecting_resumes_and_trains(tmp_path, monkeypatch, children):
    """A workload's end is the clock here: each child has time for one."""
    keep = collection.Collection._keep

    def keep_and_stop(self, records):
        keep(self, records)
        self._deadline = 0

    monkeypatch.setattr(collection.Collection, "_keep", keep_and_stop)
    for name in ("_RANDOM", "_PREDICTED", "_NEAR", "_REPEATED", "_FEWEST_WORKLOADS"):
        monkeypatch.setattr(collection, name, 1)
    monkeypatch.setattr(collection, "_MOST_CHILDREN", children)
    folder = tmp_path / "made"
    for _ in range(2):
        assert main(["model", "collect", "--seconds", "600", "--into", str(folder)]) == 0
    found = corpus.read(store.logs_in(folder, "cpu"))
    wanted = itertools.islice(workloads.jobs("cpu", 0), 2 * min(children, HERE.threads))
    assert Counter(own.setting.workload for own in found) == Counter(job.workload for _, job in wanted)
    assert all(len(own.costs) > 2 and all(own.costs) and all(own.repeats) for own in found)
    made = TransferModel.load(store.model_in(folder, "cpu"), revision=features.REVISION)
    assert made.machines == {store.machine(HERE)}


@pytest.mark.parametrize("target", [HERE, GPU], ids=["cpu", "cuda"])
def test_every_shipped_log_has_a_model_of_todays_features(target, monkeypatch):
    monkeypatch.setattr(store, "SHIPPED_MODELS", SHIPPED_MODELS)
    has_logs = bool(store.logs_in(SHIPPED_LOGS, corpus.kind_of(target)))
    assert (store.current(softmax(60, 500), target) is not None) == has_logs
