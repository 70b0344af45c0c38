import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from flce.core.errors import InputError
from flce.estimators import programs
from flce.estimators.least_core import least_core, nucleolus, solve_least_core
from flce.estimators.semivalues import banzhaf, shapley, shapley_of_table
from flce.estimators.simple import individual, leave_one_out, random_shares
from flce.estimators.subsets import all_coalitions, default_budget, gains
from flce.testing.games import SOLVED, additive_game, bankruptcy_game, glove_game, table_game
from tests.games import relabelled, saturating_game, shapley_by_definition

LINEAR = [individual, leave_one_out, shapley, banzhaf]
SCHEMES = [*LINEAR, least_core, nucleolus]


def values(scheme, game):
    result = scheme(game)
    return getattr(result, "values", result)


@st.composite
def tables(draw, fewest=1, most=5):
    """Utilities of every coalition. Small integers make the ties that trouble solvers."""
    n, rng = draw(st.integers(fewest, most)), np.random.default_rng(draw(st.integers(0, 10**6)))
    synergy = draw(st.sampled_from([0, 2])) * all_coalitions(n).sum(axis=1) ** 2
    return synergy + (rng.normal(size=2**n) if draw(st.booleans()) else rng.integers(0, 3, 2**n) * 1.0)


def test_a_coalitions_row_is_its_bit_mask():
    np.testing.assert_array_equal(all_coalitions(10) @ 2 ** np.arange(10), np.arange(1024))


def test_default_budget():
    assert [default_budget(n) for n in (1, 2, 3, 6, 8, 14, 100)] == [1, 3, 7, 63, 128, 588, 50_000]


def test_individual_and_leave_one_out():
    np.testing.assert_array_equal(individual(SOLVED["airport"].game), [8, 11, 13, 18])
    np.testing.assert_array_equal(leave_one_out(SOLVED["airport"].game), [0, 0, 0, 5])


@pytest.mark.parametrize("scheme", [individual, leave_one_out])
def test_too_many_clients_are_refused(scheme):
    with pytest.raises(InputError, match="at most 10,000 clients"):
        scheme(additive_game(np.ones(10_001)))


def test_random_shares_favour_nobody():
    rng, game = np.random.default_rng(0), additive_game([3, 0, 0], empty=5)
    shares = np.array([random_shares(game, rng) for _ in range(1000)])
    np.testing.assert_allclose(shares.mean(axis=0), 1, atol=0.1)
    np.testing.assert_allclose(shares.var(axis=0), 0.5, atol=0.1)


@given(tables())
def test_shapley_is_the_mean_over_all_orders(table):
    np.testing.assert_allclose(
        shapley(table_game(table)), shapley_by_definition(table_game(table)), atol=1e-12
    )


def test_shapley_of_many_tables_at_once():
    tables = np.random.default_rng(0).normal(size=(2, 3, 16))
    expected = [[shapley_by_definition(table_game(table)) for table in row] for row in tables]
    np.testing.assert_allclose(shapley_of_table(tables), expected)


@pytest.mark.parametrize("scheme", SCHEMES)
@given(tables(), st.integers(0, 1000), st.sampled_from([1e-12, 1, 1e12]))
def test_order_units_and_origin_do_not_matter(scheme, table, seed, unit):
    game = table_game(table)
    order = np.random.default_rng(seed).permutation(game.n_clients)
    other = relabelled(table_game(unit * (table + 7)), order)
    np.testing.assert_allclose(values(scheme, other) / unit, values(scheme, game)[order], atol=1e-7)


@pytest.mark.parametrize("scheme", SCHEMES)
@given(tables(most=4))
def test_a_client_who_adds_nothing_gets_nothing(scheme, table):
    assert values(scheme, table_game(np.repeat(table, 2)))[0] == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("scheme", LINEAR)
@given(tables(4, 4), tables(4, 4))
def test_contributions_to_two_games_add_up(scheme, first, second):
    together = scheme(table_game(first + second))
    np.testing.assert_allclose(together, scheme(table_game(first)) + scheme(table_game(second)), atol=1e-9)


def check_least_core(coalitions, gain, total):
    """Compare with one plain program over all rows, and check that no step within it shortens the answer."""
    n = coalitions.shape[1]
    found, deficit = solve_least_core(coalitions, gain, total)
    rows = -np.column_stack([coalitions, np.ones(len(gain))])
    plain = linprog(np.eye(n + 1)[n], rows, -gain, [[1] * n + [0]], [total], bounds=(None, None))
    assert deficit == pytest.approx(plain.fun, abs=1e-7)
    assert found.sum() == pytest.approx(total)
    assert (gain - coalitions @ found).max() == pytest.approx(deficit, abs=1e-7)
    nearest = linprog(found, rows[:, :n], deficit - gain, [[1] * n], [total], bounds=(None, None))
    assert nearest.fun == pytest.approx(found @ found, abs=1e-6)


@given(tables(2, 8))
def test_the_least_core_has_the_least_deficit_and_then_the_least_norm(table):
    gain = table - table[0]
    check_least_core(all_coalitions(len(table).bit_length() - 1)[1:-1], gain[1:-1], gain[-1])


@pytest.mark.parametrize("game", [saturating_game(40), glove_game(20, 20), bankruptcy_game(300, range(40))])
def test_the_least_core_over_some_coalitions(game):
    drawn = np.random.default_rng(0).random((200, 40)) < 0.4
    coalitions = np.vstack([drawn, ~drawn])
    check_least_core(coalitions, game(coalitions), game(np.ones((1, 40), dtype=bool))[0])


def test_coalitions_that_do_not_bound_the_deficit_are_refused():
    with pytest.raises(InputError, match="do not bound"):
        solve_least_core(np.eye(2, 5, dtype=bool), np.ones(2), 1.0)


@pytest.mark.parametrize(
    ("estate", "claims", "shares"),
    [
        (100, [100, 200, 300], [100 / 3] * 3),
        (300, [100, 200, 300], [50, 100, 150]),
        (510, [60, 100, 200, 300, 400, 500], [30, 50, 100, 110, 110, 110]),
    ],
)
def test_the_nucleolus_of_a_bankruptcy_is_the_talmuds_rule(estate, claims, shares):
    np.testing.assert_allclose(nucleolus(bankruptcy_game(estate, claims)).values, shares)


@given(tables(2, 5))
def test_no_small_step_lowers_the_nucleolus_excesses(table):
    game = table_game(table)
    n, estimate = game.n_clients, nucleolus(game)
    coalitions = all_coalitions(n)[1:-1]
    floor = -np.inf if estimate.diagnostics["prenucleolus"] else individual(game) - 1e-9
    assert (estimate.values >= floor).all()

    def excesses(split):
        return np.sort(gains(game, coalitions) - coalitions @ split)[::-1]

    for step in np.random.default_rng(0).integers(-1, 2, (60, n)):
        other = estimate.values + 1e-3 * (step - step.mean())
        change = excesses(other) - excesses(estimate.values)
        if (other >= floor).all():
            assert next((c for c in change if abs(c) > 1e-7), 1) > 0


def test_the_nucleolus_gives_each_client_what_it_gains_alone():
    game = table_game([0, 0, 0, 10, 0, 0, 0, 2])  # The prenucleolus is (3, 3, -4).
    np.testing.assert_allclose(nucleolus(game).values, [1, 1, 0])


def test_without_imputations_it_says_so_and_gives_the_prenucleolus(caplog):
    assert nucleolus(SOLVED["airport"].game).diagnostics["prenucleolus"] is True
    assert "prenucleolus" in caplog.text


def test_the_tie_break_survives_a_fast_solver_that_stops_early(monkeypatch):
    """The nearest split to (1/3, 1/3, 1/3) that gives the first client 0.6 halves the rest."""
    monkeypatch.setattr(
        "scipy.optimize.nnls", lambda matrix, target, maxiter: (np.zeros(matrix.shape[1]), 0.0)
    )
    found = programs.least_norm(np.eye(3, dtype=bool), np.array([0.6, 0, 0]), 1.0)
    assert found == pytest.approx([0.6, 0.2, 0.2])
