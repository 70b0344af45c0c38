"""The compiled engine against the reference engine, and against itself however the work is divided."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.speed.plain import PlainLoop
from flce.core.errors import InputError
from flce.data.federation import Federation, Samples
from flce.engines.catalogue import choose_engine
from flce.engines.compiled import engine as engine_module
from flce.engines.compiled.engine import CompiledEngine
from flce.engines.compiled.layout import make_layout
from flce.engines.compiled.rows import encode_rows
from flce.engines.engine import Engine
from flce.engines.reference import ReferenceEngine
from flce.models.mlp import MLP
from flce.scoring.columns import score_outputs
from flce.training.batches import Batches
from flce.training.strategies import weighted_mean
from tests.engines.jobs import batches_of, engine_for, evaluator_for, images, job_for, starts
from tests.federations import make_federation

TASKS = ["binary", "multiclass", "regression"]
FORMS = {"dense": {"numbers": 7}, "sparse": {"numbers": 2, "categories": 5}}
HIDDEN_BY_LANES = {16: 3, 8: 24, 4: 15, 2: 32, 1: 120}
MEMBERS = np.array([[1, 0, 1], [0, 1, 1]], dtype=bool)


def assert_agrees_with_reference(job, members=MEMBERS, batches=None, atol=1e-5):
    engine, reference = engine_for(CompiledEngine, job), engine_for(ReferenceEngine, job)
    params, batches = starts(job, len(members)), batches or batches_of(job)
    before = params.clone()
    with job.limit_threads():
        expected = reference.updates(params, members, batches)
        assert expected.abs().max() > 50 * atol
        torch.testing.assert_close(engine.updates(params, members, batches), expected, atol=atol, rtol=0)
        torch.testing.assert_close(
            engine.predict(params, job.test), reference.predict(params, job.test), atol=atol, rtol=1e-5
        )
    assert torch.equal(params, before)


def with_features(federation, change):
    def changed(samples):
        return Samples(change(samples.features).astype(np.float32), samples.targets)

    clients = {name: changed(samples) for name, samples in federation.clients.items()}
    return replace(federation, clients=clients, test=changed(federation.test))


def random_members(count, clients=3):
    members = np.random.default_rng(0).random((count, clients)) < 0.6
    members[~members.any(axis=1), 0] = True
    return members


def test_the_cases_below_reach_both_forms_and_every_lane_count():
    for form, columns in FORMS.items():
        for samples in make_federation(**columns).clients.values():
            assert encode_rows(samples.features, samples.targets).sparse == (form == "sparse")
    assert all(make_layout("binary", 5, hidden, 1).lanes == n for n, hidden in HIDDEN_BY_LANES.items())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("task", TASKS)
def test_scores_agree_with_the_reference_over_rounds(task, form):
    job = job_for(make_federation(task, **FORMS[form]), rounds=3, checkpoint="best")
    expected = evaluator_for(ReferenceEngine, job).train(MEMBERS)
    np.testing.assert_allclose(evaluator_for(CompiledEngine, job).train(MEMBERS), expected, atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("hidden", HIDDEN_BY_LANES.values())
def test_updates_agree_with_the_reference_at_every_lane_count(hidden, form):
    assert_agrees_with_reference(job_for(make_federation("multiclass", **FORMS[form]), hidden=hidden))


@settings(max_examples=20)
@given(
    task=st.sampled_from(TASKS),
    sizes=st.lists(st.integers(1, 30), min_size=2, max_size=2),
    numbers=st.integers(1, 9),
    categories=st.integers(0, 4),
    hidden=st.integers(1, 70),
    batch_size=st.sampled_from([3, 8, 10**12]),
    mu=st.sampled_from([0, 0.5]),
)
def test_updates_agree_with_the_reference_at_any_shape(
    task, sizes, numbers, categories, hidden, batch_size, mu
):
    federation = make_federation(task, sizes, numbers=numbers, categories=categories)
    training = {"strategy": "fedprox", "strategy_options": {"mu": mu}, "local_epochs": 2}
    job = job_for(federation, hidden=hidden, batch_size=batch_size, **training)
    assert_agrees_with_reference(job, np.eye(2, dtype=bool), atol=5e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("batch_size", "epochs"), [(8, 1), (300, 14)])
def test_training_carries_over_windows_and_the_slices_of_a_large_minibatch(form, batch_size, epochs):
    federation = make_federation(sizes=[600], test_rows=300, **FORMS[form])
    job = job_for(federation, batch_size=batch_size, local_epochs=epochs, hidden=64, lr=0.001)
    assert_agrees_with_reference(job, np.ones((2, 1), dtype=bool))


def test_standardised_sparse_columns_stay_sparse():
    federation = with_features(make_federation(**FORMS["sparse"]), lambda x: (x - 0.2) / 0.4)
    assert encode_rows(federation.test.features, federation.test.targets).sparse
    assert_agrees_with_reference(job_for(federation))


def test_a_column_that_is_mostly_ones_gets_no_step_from_rows_that_lack_it():
    job = job_for(with_features(make_federation(**FORMS["sparse"]), lambda x: x < 0.5))
    features = job.federation.clients["c0"].features
    rows = np.flatnonzero(features[:, -1] == 0)
    batches = [Batches(rows, np.array([0, len(rows)]))] * 3
    update = engine_for(CompiledEngine, job).updates(
        starts(job, 1), np.array([[True, False, False]]), batches
    )
    weights = update[0, 0, : 16 * features.shape[1]].reshape(16, -1)
    assert len(rows) > 2 and weights[:, -2].any() and not weights[:, -1].any()


def test_rows_that_are_all_alike_train():
    assert_agrees_with_reference(job_for(with_features(make_federation(), np.ones_like)))


def test_a_straggler_stops_where_its_batches_do():
    job = job_for(batch_size=4)
    batches = [Batches(whole.order[:8], whole.bounds[:3]) for whole in batches_of(job)]
    assert_agrees_with_reference(job, batches=batches)


def test_the_mlp_takes_images():
    assert_agrees_with_reference(job_for(images((2, 5, 5))))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("hidden", HIDDEN_BY_LANES.values())
def test_threads_chunks_and_stale_memory_change_no_bit(hidden, form, monkeypatch):
    job = job_for(make_federation("multiclass", (300, 25, 10), **FORMS[form]), hidden=hidden, batch_size=4)
    params, members, batches = starts(job, 37), random_members(37), batches_of(job)
    weights = (members / members.sum(axis=1, keepdims=True)).astype(np.float32)
    engine = engine_for(CompiledEngine, job)
    updates, scores = engine.updates(params, members, batches), engine.score(params, job.test)

    monkeypatch.setattr(engine_module, "_SHARED_FLOATS", 1)
    threaded = engine_for(CompiledEngine, replace(job, threads=3))
    assert torch.equal(threaded.updates(params, members, batches), updates)
    assert torch.equal(threaded.score(params, job.test), scores)
    assert torch.equal(
        threaded.mean_update(params, weights, batches), weighted_mean(updates, torch.tensor(weights))
    )

    for part in [36], [5, 2, 30]:
        space = engine._workspace
        for floats in space.blocks, space.scratch, space.window.values, space.window.targets:
            floats.fill(np.nan)
        assert torch.equal(engine.updates(params[part], members[part], batches), updates[part])
        assert torch.equal(engine.score(params[part], job.test), scores[part])


@pytest.mark.parametrize("checkpoint", ["best", "last"])
@pytest.mark.parametrize("strategy", ["fedavg", "fedprox"])
def test_several_rounds_in_a_step_change_no_bit(strategy, checkpoint):
    options = {"stragglers": 0.5} if strategy == "fedprox" else {}
    job = job_for(hidden=16, rounds=7, strategy=strategy, strategy_options=options, checkpoint=checkpoint)
    members, threaded = random_members(50), evaluator_for(CompiledEngine, replace(job, threads=3))
    expected = evaluator_for(CompiledEngine, job).train(members)
    assert threaded.coordinator.at_once(members) > 7
    for stride in 2, 3, 7, 9:
        np.testing.assert_array_equal(threaded.train(members, stride=stride), expected)

    params, weights = starts(job, 50), members.astype(np.float32) / 3
    arguments = threaded.client_group.engine.inner, params, weights, [batches_of(job)] * 3
    assert torch.equal(CompiledEngine.average_rounds(*arguments), Engine.average_rounds(*arguments))


@pytest.mark.parametrize(
    "setting", [{"strategy": "fedavgm"}, {"strategy": "krum"}, {"client_fraction": 0.5}, {"clip_norm": 1}]
)
def test_a_server_that_does_more_than_average_sees_every_round(setting):
    assert evaluator_for(CompiledEngine, job_for(**setting)).coordinator.at_once(MEMBERS) == 1


def test_training_equal_models_once_changes_no_bit():
    job, members = job_for(), random_members(9)
    engine, batches, params = engine_for(CompiledEngine, job), batches_of(job), starts(job, 1).repeat(9, 1)
    alone = torch.cat([engine.updates(params[:1], row[None], batches) for row in members])
    weights = members.astype(np.float32) / 3
    assert torch.equal(engine.updates(params, members, batches), alone)
    assert torch.equal(
        engine.mean_update(params, weights, batches), weighted_mean(alone, torch.tensor(weights))
    )


def test_a_round_without_members_changes_nothing():
    job = job_for()
    assert (
        not engine_for(CompiledEngine, job)
        .updates(starts(job), np.zeros((3, 3), dtype=bool), batches_of(job))
        .any()
    )


@settings(max_examples=40)
@given(
    task=st.sampled_from(TASKS),
    test_rows=st.integers(12, 300),
    hidden=st.sampled_from([2, 16, 64]),
    scale=st.sampled_from([0, 1, 3]),
    tied=st.booleans(),
)
def test_scores_are_those_of_the_outputs(task, test_rows, hidden, scale, tied):
    federation = replace(make_federation(task, test_rows=test_rows), target_scale=2.5)
    job = job_for(with_features(federation, np.sign) if tied else federation, hidden=hidden)
    engine, params = engine_for(CompiledEngine, job), scale * starts(job, 5)
    expected = score_outputs(
        engine.predict(params, job.test), torch.tensor(federation.test.targets), job.schema
    )
    torch.testing.assert_close(engine.score(params, job.test)[:, :-1], expected[:, :-1], atol=1e-6, rtol=1e-6)
    # Rounding in the softmax may tie two rows' log-probabilities, or part them.
    tolerance = 2e-3 if task == "multiclass" else 1e-9
    torch.testing.assert_close(engine.score(params, job.test)[:, -1], expected[:, -1], atol=tolerance, rtol=0)


@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_class_that_the_test_set_lacks_is_left_out_of_the_averages(absent):
    federation = make_federation("multiclass")
    federation = replace(federation, test=federation.test.take(federation.test.targets != absent))
    job = job_for(federation)
    torch.testing.assert_close(
        engine_for(CompiledEngine, job).score(starts(job), job.test),
        engine_for(ReferenceEngine, job).score(starts(job), job.test),
    )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("fault", ["nan", "overflow"])
def test_a_diverged_model_scores_nan_and_spares_its_batch_mates(task, fault):
    job = job_for(make_federation(task, **FORMS["sparse"]))
    engine, params, members = engine_for(CompiledEngine, job), starts(job), np.ones((3, 3), dtype=bool)
    scores, updates = engine.score(params, job.test), engine.updates(params, members, batches_of(job))
    if fault == "nan":
        params[1, 5] = torch.nan
    else:
        params[1] *= 1e30
    assert engine.score(params, job.test)[1].isnan().all()
    assert torch.equal(engine.score(params, job.test)[::2], scores[::2])
    assert torch.equal(engine.updates(params, members, batches_of(job))[::2], updates[::2])


def test_an_own_metric_is_the_last_column():
    job = job_for(metric=lambda outputs, targets: 0.25)
    scores = engine_for(CompiledEngine, job).score(starts(job), job.test)
    torch.testing.assert_close(
        scores[:, :-1], engine_for(CompiledEngine, job_for()).score(starts(job), job.test)
    )
    assert scores[:, -1].tolist() == [0.25] * 3


def test_arrays_of_the_wrong_shape_never_reach_a_kernel():
    job = job_for()
    with pytest.raises(ValueError, match="parameters"):
        engine_for(CompiledEngine, job).score(starts(job)[:, 1:], job.test)
    with pytest.raises(ValueError, match="members"):
        engine_for(CompiledEngine, job).updates(starts(job, 1), MEMBERS, batches_of(job))


def test_auto_takes_it_for_the_built_in_mlp_on_the_cpu_alone():
    class Variant(MLP):
        pass

    job, other = job_for(), job_for()
    other.model.__class__ = Variant
    assert choose_engine("auto", job) is CompiledEngine
    for unfit, reason in (other, "built-in models"), (replace(job, device=torch.device("meta")), "CPU"):
        with pytest.raises(InputError, match=reason):
            choose_engine("compiled", unfit)


def test_a_chunk_is_bounded_by_memory_and_by_work():
    rows = Samples(np.ones((2, 500), np.float32), np.arange(2))
    wide = job_for(Federation({f"c{i}": rows for i in range(100)}, rows, "binary", ("a", "b")), hidden=64)
    assert 4 * engine_for(CompiledEngine, wide).capacity() * 100 * starts(wide).shape[1] <= 2**27
    assert 1 <= engine_for(CompiledEngine, job_for(rounds=10**5, local_epochs=100)).capacity() <= 16
    assert engine_for(CompiledEngine, job_for()).capacity() >= 255


def test_clients_are_averaged_in_groups_without_changing_a_bit(monkeypatch):
    job, members = job_for(make_federation(sizes=(30, 20, 9, 14, 25))), random_members(9, 5)
    weights, params = (members / members.sum(axis=1, keepdims=True)).astype(np.float32), starts(job, 9)
    at_once = engine_for(CompiledEngine, job).mean_update(params, weights, batches_of(job))
    monkeypatch.setattr(engine_module, "_GROUP_FLOATS", 8 * params.shape[1])
    assert torch.equal(engine_for(CompiledEngine, job).mean_update(params, weights, batches_of(job)), at_once)


def test_the_benchmarks_plain_loop_trains_what_the_engine_does():
    job = job_for(make_federation(test_rows=2000), rounds=4, checkpoint="best")
    accuracy = evaluator_for(CompiledEngine, job).train(np.ones((1, 3), dtype=bool))[0, 0, 0]
    assert PlainLoop(job.federation, job.training).train() == pytest.approx(accuracy, abs=6e-4)
