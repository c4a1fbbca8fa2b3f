import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import orth
from scipy.stats import chi2
from sklearn.linear_model import Lasso

import hgr
from hgr.cli.main import main
from hgr.prepare.inputs import prepare
from hgr.regression import descent, solver, working_set
from hgr.regression.least_squares import regression_of


def labelled(n, levels, seed=0):
    """Correlated columns of labels, their codes, and a number that depends on the first three."""
    rng = np.random.default_rng(seed)
    shared = rng.random(n)
    codes = [((shared + rng.random(n)) / 2 * m).astype(int) for m in levels]
    y = sum(rng.normal(size=m)[c] for m, c in zip(levels[:3], codes, strict=False))
    frame = pl.DataFrame({f"x{j}": [f"v{v}" for v in c] for j, c in enumerate(codes)})
    return frame, codes, 5 + 3 * (y + rng.normal(size=n))


def indicators(codes):
    return (codes[:, None] == np.unique(codes)).astype(float)


def spans_of(blocks):
    return [orth(block - block.mean(axis=0), 1e-9) for block in blocks]


def effects_of(path, codes):
    """Each used column's effect [row, penalty], read from the table of effects by level."""
    effects = path.model
    if effects.panel is not None:
        tables = effects.values.reshape(-1, 4, len(path.penalties))
        return [table[codes[j]] for table, j in zip(tables, path.positions, strict=True)]
    tables = np.split(effects.values, effects.schema.offsets[1:-1])
    return [
        table[[column.labels.index(f"v{code}") for code in codes[j]]]
        for table, column, j in zip(tables, effects.schema, path.positions, strict=True)
    ]


def terms_of(frame, covariates):
    """The covariates as lines and curves."""
    return prepare(frame, np.arange(len(frame)), covariates).terms


def assert_optimal(path, fitted, y, codes, spans, covariates=None):
    """The duality gap from dense algebra alone: `spans` are each column's centred functions."""
    n = len(y)
    free = np.ones((n, 1)) if covariates is None else np.column_stack([np.ones(n), covariates])
    residuals = y[:, None] - fitted
    np.testing.assert_allclose(orth(free).T @ residuals, 0, atol=1e-6 * y.std())
    used = path.weights > 0
    scores = np.array([np.linalg.norm(span.T @ residuals, axis=0) for span in spans])[used]
    worst = (scores / n**0.5 / path.weights[used, None] / path.penalties).max(axis=0)
    squares, scale = (residuals**2).mean(axis=0), np.maximum(worst, 1)
    effects = np.array(effects_of(path, codes))
    rest = fitted - effects.sum(axis=0)
    np.testing.assert_allclose(rest, free @ np.linalg.lstsq(free, rest)[0], atol=1e-8)
    norms = effects.std(axis=1).T
    np.testing.assert_allclose(path.norms, norms, atol=1e-9)
    primal = squares / 2 + path.penalties * (norms @ path.weights[path.positions])
    gaps = 1 - (y @ residuals / n / scale - squares / (2 * scale**2)) / primal
    assert worst[0] == pytest.approx(1) and path.n_active[0] == 0 and path.n_active[1] > 0
    assert gaps.max() <= 1e-4 and path.converged
    np.testing.assert_allclose(path.gaps, gaps, atol=2e-6)


@pytest.mark.parametrize("kind", ["numeric", "binary", "classes", "covariates"])
def test_matches_a_convex_solver(kind):
    cp = pytest.importorskip("cvxpy", reason="needs cvxpy, from the extra `dev`")
    n, levels = 150, [2, 3, 6, 4, 9]
    frame, codes, y = labelled(n, levels)
    target, outputs, whiten = y, y[:, None], np.eye(1)
    covariates = np.column_stack([codes[0] + np.sin(y), np.cos(np.arange(n))])
    if kind == "binary":
        target, outputs = (
            np.where(y > np.quantile(y, 0.8), "yes", "no"),
            outputs > np.quantile(y, 0.8),
        )
    if kind == "classes":
        target = np.array(["a", "b", "c"])[np.searchsorted(np.quantile(y, [0.2, 0.5]), y)]
        outputs = indicators(target)
        whiten = np.diag(outputs.mean(axis=0) ** -0.5)
    given_covariates = covariates if kind == "covariates" else None
    path = hgr.lasso_path(frame, target, 4, 0.02, given_covariates)
    fitted = path.predict(frame, given_covariates).reshape(n, 4, -1)

    width, blocks = outputs.shape[1], [indicators(c) for c in codes]
    freedom = np.array([block.shape[1] - 1 for block in blocks]) * max(width - 1, 1)
    np.testing.assert_allclose(path.weights, chi2.isf(0.05 / 5, freedom) ** 0.5)
    effects = [(b - b.mean(axis=0)) @ cp.Variable((b.shape[1], width)) for b in blocks]
    free = np.column_stack([np.ones(n), terms_of(frame, covariates)][: 1 + (kind == "covariates")])
    model, penalty = (
        sum(effects) + free @ cp.Variable((free.shape[1], width)),
        cp.Parameter(nonneg=True),
    )
    cost = sum(w * cp.norm(f, "fro") / n**0.5 for w, f in zip(path.weights, effects, strict=True))
    loss = cp.sum_squares(outputs @ whiten - model) / (2 * n)
    oracle = cp.Problem(cp.Minimize(loss + penalty * cost))
    for k, penalty.value in enumerate(path.penalties):
        oracle.solve("CLARABEL")
        np.testing.assert_allclose(fitted[:, k] @ whiten, model.value, atol=2e-3)


@settings(max_examples=12)
@given(
    st.integers(0, 10_000),
    st.integers(20, 200),
    st.lists(st.integers(2, 12), min_size=3, max_size=8),
)
def test_every_gap_holds_on_any_table(seed, n, levels):
    frame, codes, y = labelled(n, levels, seed)
    frame, codes = frame.with_columns(copy="x0"), [*codes, codes[0]]
    path = hgr.lasso_path(frame, y, 15)
    assert_optimal(path, path.predict(frame), y, codes, spans_of(map(indicators, codes)))


@pytest.mark.parametrize("n_penalties", [3, 40])
def test_a_wide_table_is_solved_on_a_working_set(n_penalties):
    frame, codes, y = labelled(120, [3, 4, 5] * 300)
    z = np.cos(np.arange(120)) + codes[1]
    path = hgr.lasso_path(frame.with_columns(z=z), y, n_penalties, covariates="z")
    fitted = path.predict(frame.with_columns(z=z))
    assert_optimal(path, fitted, y, codes, spans_of(map(indicators, codes)), terms_of(frame, z))
    assert path.n_active[-1] > 30


def linked_snps(n, p, missing, seed=0):
    """Each SNP is its neighbour with few or many people redrawn."""
    rng = np.random.default_rng(seed)
    codes = rng.binomial(2, rng.uniform(0.3, 0.7, (p, 1)), (p, n)).astype(np.uint8)
    for j in range(1, p):
        same = rng.random(n) > rng.choice([0, 0.004, 0.1, 1])
        codes[j, same] = codes[j - 1, same]
    y = (codes[:: p // 8] == 2).sum(axis=0) + rng.normal(size=n)
    codes[rng.random((p, n)) < missing] = 3
    return codes, y


def snp_spans(codes):
    blocks = np.eye(4)[codes][:, :, :3]
    called = blocks.sum(axis=2, keepdims=True)
    blocks -= called * blocks.sum(axis=1, keepdims=True) / called.sum(axis=1, keepdims=True)
    return np.linalg.svd(blocks, full_matrices=False)[0][:, :, :2]


def packed(codes):
    genotypes = hgr.Genotypes.from_array(np.where(codes == 3, np.nan, codes).T)
    return genotypes.with_rules(min_count=1)


@pytest.mark.parametrize(("missing", "n_covariates", "ratio"), [(0, 0, 0.01), (0.03, 3, 0.1)])
def test_every_gap_holds_over_all_snps(missing, n_covariates, ratio):
    codes, y = linked_snps(400, 2500, missing)
    covariates = (codes[:n_covariates] + np.cos(y)).T if n_covariates else None
    path = hgr.lasso_path(packed(codes), y, 30, ratio, covariates)
    assert_optimal(
        path, path.predict(packed(codes), covariates), y, codes, snp_spans(codes), covariates
    )
    assert path.n_active[-1] > 100


def test_a_tight_tolerance_is_reached_on_snps():
    codes, y = linked_snps(300, 1200, 0)
    assert hgr.lasso_path(packed(codes), y, 5, 0.4, tolerance=1e-7).gaps.max() <= 1e-7


def test_single_precision_gives_way_where_it_cannot_prove_the_gap(monkeypatch):
    codes = linked_snps(300, 500, 0)[0]
    y = (codes[::100] == 2).sum(axis=0) + np.random.default_rng(0).normal(size=300) / 1e4
    storages = []

    def spy(problem, weights, storage):
        storages.append(storage)
        return working_set.WorkingSet(problem, weights, storage)

    monkeypatch.setattr(solver, "WorkingSet", spy)
    path = hgr.lasso_path(packed(codes), y, 20, 1e-4)
    assert storages == [np.float32, np.float64]
    assert_optimal(path, path.predict(packed(codes)), y, codes, snp_spans(codes))


def test_extrapolation_finds_the_fixed_point_of_a_linear_iteration():
    rng = np.random.default_rng(0)
    matrix, shift = np.diag([0.9, 0.5, -0.6]), rng.normal(size=3)
    points = [np.zeros(3)]
    for _ in range(4):  # one more step than there are dimensions
        points.append(matrix @ points[-1] + shift)
    states, steps = np.array(points[1:]), np.diff(points, axis=0)
    products, mixed = np.empty((4, 4)), np.empty(3)
    for newest in range(4):
        descent._extrapolate.py_func(states, steps, products, newest, newest + 1, mixed)
    fixed = np.linalg.solve(np.eye(3) - matrix, shift)
    assert np.abs(mixed - fixed).max() < 1e-3 * np.abs(states[-1] - fixed).max()


def dense_problem(n_columns):
    """A working set's problem, and its whitened features [row, column] and target."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (600, n_columns))
    y = x[:, :20] @ rng.normal(size=20) + rng.normal(size=600)
    problem = regression_of(prepare(x, y, packed=True))
    features = [
        problem.model(np.array([j]), np.ones((1, 1))).values[x[:, j], 0] for j in range(n_columns)
    ]
    return problem, np.transpose(features) / y.std(), (y - y.mean()) / y.std()


def lasso(x, y, penalty):
    return Lasso(penalty, fit_intercept=False, tol=1e-12, max_iter=100_000).fit(x, y).coef_


def test_a_working_set_solves_the_lasso_as_columns_come_and_go():
    problem, x, y = dense_problem(60)
    working = working_set.WorkingSet(problem, np.ones(60), np.float64)
    for columns in ([3], [7, 3, 1], [1, 50, 7, 0], range(59, 4, -1), [6, 9]):
        working.update(np.array(columns))
        assert sorted(working.columns) == sorted(columns)
        ((solution, _),) = working.solve(np.array([0.02]), [np.zeros((len(columns), 1))], 1e-12)
        expected = lasso(x[:, working.columns], y, 0.02)
        np.testing.assert_allclose(working.place(solution)[:, 0], expected, atol=1e-6)


def test_a_subproblem_solves_for_the_moving_columns_and_holds_the_rest(monkeypatch):
    monkeypatch.setattr(working_set, "_SUBPROBLEM_FEATURES", 10)
    problem, x, y = dense_problem(30)
    working = working_set.WorkingSet(problem, np.ones(30), np.float64)
    working.update(np.arange(30))
    start, moving = np.full(30, 0.05), np.arange(30) % 3 == 0
    beta, gradient = start[None].copy(), x.T @ (y - x @ start) / len(y)
    working._solve_subproblem(beta, np.full(30, 0.02), 1.0 * moving[None], gradient[None])
    expected = lasso(x[:, moving], y - x[:, ~moving] @ start[~moving], 0.02)
    np.testing.assert_allclose(beta[0, moving], expected, atol=1e-5)
    np.testing.assert_array_equal(beta[0, ~moving], 0.05)


def test_classes_on_snps_match_the_same_calls_as_a_table():
    codes, y = linked_snps(300, 600, 0)
    classes = np.array(["a", "b", "c"])[np.searchsorted(np.quantile(y, [0.3, 0.7]), y)]
    ours, table = (hgr.lasso_path(data, classes, 8, 0.4) for data in (packed(codes), codes.T))
    np.testing.assert_allclose(ours.penalties, table.penalties)
    by_name = np.argsort(ours.classes)
    np.testing.assert_allclose(
        ours.predict(packed(codes))[..., by_name], table.predict(codes.T), atol=3e-3
    )


def test_counting_the_other_allele_changes_nothing():
    codes, y = linked_snps(300, 1200, 0.02)
    swapped = codes.copy()
    swapped[::2] = np.array([2, 1, 0, 3], np.uint8)[codes[::2]]
    first, second = (hgr.lasso_path(packed(c), y, 20, 0.3) for c in (codes, swapped))
    assert first.features == second.features
    np.testing.assert_allclose(first.norms, second.norms, atol=1e-5)


def test_the_number_of_threads_changes_nothing(monkeypatch):
    monkeypatch.setattr(working_set, "_PARALLEL_WORK", 100_000)
    codes, y = linked_snps(300, 1200, 0)
    paths = []
    for threads in (1, 3):
        monkeypatch.setattr("hgr.base.threads._chosen", threads)
        paths.append(hgr.lasso_path(packed(codes), y, 20, 0.1))
    np.testing.assert_array_equal(paths[0].norms, paths[1].norms)
    assert_optimal(paths[1], paths[1].predict(packed(codes)), y, codes, snp_spans(codes))


def test_noise_does_not_favour_snps_with_two_genotypes():
    rng = np.random.default_rng(0)
    design = packed(np.vstack([rng.integers(0, m, (2000, 400)) for m in (2, 3)]))
    firsts = [hgr.lasso_path(design, rng.normal(size=400), 2, 0.99) for _ in range(40)]
    # With the textbook weight, the root of the degrees of freedom, nearly all would have two.
    assert 0.2 < np.mean([path.positions[0] < 2000 for path in firsts]) < 0.65


def test_of_equal_columns_only_the_first_is_used():
    codes, y = linked_snps(300, 1200, 0)
    used = hgr.lasso_path(packed(codes), y, 20, 0.2, codes[5] + np.cos(y)).positions
    assert set(used) <= set(np.unique(codes, axis=0, return_index=True)[1])
    frame, _, y = labelled(200, [3, 4, 5])
    path = hgr.lasso_path(frame.with_columns(copy=pl.col("x1") + "!"), y, covariates=np.cos(y))
    assert sorted(path.features) == ["x0", "x1", "x2"]


def test_odor_enters_first(public_data):
    path = hgr.lasso_path(hgr.read_table(public_data / "uci" / "mushroom.csv"), "class")
    assert path.features[:2] == ["odor", "spore-print-color"] and path.converged


@pytest.mark.parametrize("levels", [[3, 4, 5, 2], [3] * 450], ids=["narrow", "wide"])
def test_marginals_give_the_path_of_the_rows(levels):
    frame, codes, y = labelled(200, levels)
    # Few distinct numbers each keep a bin, so counts hold them exactly.
    frame = frame.with_columns(y=np.round(y / 3), z=codes[0] + np.arange(200) % 4)
    rows, counts = (
        hgr.lasso_path(data, "y", 10, 0.2, ["z", "x1"]) for data in (frame, hgr.marginals(frame))
    )
    assert rows.features == counts.features
    np.testing.assert_allclose(rows.predict(frame), counts.predict(frame), atol=1e-5)


def test_missing_targets_do_not_shrink_effects_from_marginals():
    frame = pl.DataFrame({"x": ["a", "b"] * 100, "y": [0.0, 2.0, None, None] * 50})
    fitted = hgr.lasso_path(hgr.marginals(frame), "y", 5, 1e-6).predict(frame[:2])
    np.testing.assert_allclose(fitted[:, -1], [0, 2], atol=1e-4)


def test_weights_are_repeated_rows_and_order_is_nothing():
    frame, _, y = labelled(150, [3, 4, 5])
    rng = np.random.default_rng(1)
    frame = frame.with_columns(y=y, number=y + 9 * rng.normal(size=150), z=rng.normal(size=150))
    weights = rng.integers(0, 4, 150)
    repeated = frame[rng.permutation(np.repeat(np.arange(150), weights))]
    ours = hgr.lasso_path(frame.with_columns(w=weights), "y", 10, covariates="z", weights="w")
    theirs = hgr.lasso_path(repeated, "y", 10, covariates="z")
    np.testing.assert_allclose(ours.predict(repeated), theirs.predict(repeated), atol=1e-6)


def test_rows_without_a_target_are_left_out():
    frame, _, y = labelled(150, [3, 4, 5])
    frame = frame.with_columns(number=np.sin(y), y=np.where(np.arange(150) % 3, y, np.nan))
    ours, theirs = (hgr.lasso_path(data, "y", 10) for data in (frame, frame.drop_nans()))
    np.testing.assert_allclose(ours.predict(frame), theirs.predict(frame), atol=1e-9)


def test_a_numeric_covariate_is_used_exactly_and_gaps_count_as_average():
    frame, _, _ = labelled(400, [3, 4])
    z = np.random.default_rng(0).lognormal(size=400) * 1e3 + 1.7e9
    y = z / 500 + (frame["x0"] == "v1").to_numpy()
    path = hgr.lasso_path(frame.with_columns(z=z), y, 5, 1e-5, ["z"])
    np.testing.assert_allclose(path.predict(frame.with_columns(z=z))[:, -1], y, atol=1e-3, rtol=0)
    with pytest.warns(hgr.UnseenLevelWarning):
        blank = path.predict({"x0": ["new"], "x1": ["new"], "z": [np.nan]})
    np.testing.assert_allclose(blank, y.mean())


@pytest.mark.parametrize("n", [300, 12_000])
def test_a_split_is_the_problem_of_the_other_rows(n):
    frame, _, y = labelled(n, [3, 4, 5])
    problem, held = regression_of(prepare(frame, y, np.cos(y))), np.arange(0, n, 4)
    train, test = problem.split(held)
    alone = problem.take(np.setdiff1d(np.arange(n), held))
    np.testing.assert_allclose(train.gram([2, 0]), alone.gram([2, 0]), atol=1e-12)
    coefficients = np.linalg.solve(train.gram([2, 0]), train.cross([2, 0]))
    dense = np.column_stack(
        [*(indicators(frame[c].to_numpy()) for c in ("x2", "x0")), problem.terms]
    )
    fit = np.linalg.lstsq(np.delete(dense, held, axis=0), np.delete(y, held))[0]
    np.testing.assert_allclose(
        test.predict(train, np.array([2, 0]), coefficients)[:, 0], dense[held] @ fit
    )


def test_the_result_reads_well():
    frame, _, y = labelled(200, [3, 4, 5, 3, 3])
    frame = frame.rename({"x0": "_$a$"}).with_columns(constant=pl.lit("c"))
    path = hgr.lasso_path(frame, y, max_active=4)
    assert path.n_active[-1] >= 4 > path.n_active[-2] and path.weights[-1] == 0
    assert path.active() == path.features == sum(path.to_frame()["entered"].to_list(), [])  # noqa: RUF017
    assert "first to enter" in repr(path)
    assert [text.get_text() for text in path.plot().legends[0].texts] == path.features
    again = hgr.lasso_path(frame, y, penalties=path.penalties[[3, -1]])
    np.testing.assert_allclose(again.predict(frame), path.predict(frame)[:, [3, -1]], atol=1e-5)


def test_a_target_unrelated_to_every_column_selects_nothing():
    frame = pl.DataFrame({"a": [0, 0, 1, 1] * 5, "b": [0, 1] * 10, "y": [0, 1, 1, 0] * 5})
    path = hgr.lasso_path(frame, "y")
    assert path.features == [] and path.converged
    np.testing.assert_allclose(path.predict(frame), 0.5)


def test_stopping_short_is_said(monkeypatch):
    frame, _, y = labelled(100, [3, 4, 5] * 200)
    monkeypatch.setattr(working_set, "MAX_GRAM_BYTES", 100_000)
    with pytest.warns(hgr.ConvergenceWarning, match="path stops after"):
        assert 1 < len(hgr.lasso_path(frame, y).penalties) < 100
    monkeypatch.setattr(working_set, "MAX_GRAM_BYTES", 10)
    with pytest.raises(hgr.InputError, match="cannot start"):
        hgr.lasso_path(frame, y)
    monkeypatch.undo()
    monkeypatch.setattr(working_set, "_MAX_EPOCHS", 0)
    monkeypatch.setattr(working_set, "_POLISH_EPOCHS", 10)
    with pytest.warns(hgr.ConvergenceWarning, match="did not converge"):
        path = hgr.lasso_path(frame[:, :25], y, 3)
    assert not path.converged and "NOT CONVERGED" in repr(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "nothing"}, "no column 'nothing'"),
        ({"target": None}, "Name the target"),
        ({"target": [0.1] * 30}, "constant"),
        ({"target": ["a"] * 30}, "constant"),
        ({"target": [1, 2]}, "2 values and the data has 30 rows"),
        ({"target": [np.nan] * 30}, "missing in every row"),
        ({"target": [np.inf, 1] * 15}, "infinite"),
        ({"target": [f"id{i}" for i in range(30)]}, "every label is different"),
        ({"covariates": "y"}, "both a covariate and the target"),
        ({"covariates": np.ones((3, 2))}, "3 rows and the data has 30"),
        ({"covariates": np.arange(30) * 2.0}, "covariates determine"),
        ({"covariates": ["x0", "x1"]}, "no column besides"),
        ({"covariates": [np.inf] * 30}, "infinite"),
        ({"types": {"x0": "ignore", "x1": "ignore"}}, "no column besides"),
        ({"n_penalties": 0}, "n_penalties"),
        ({"min_ratio": 1.5}, "min_ratio"),
        ({"penalties": [1, 2]}, "largest first"),
        ({"penalties": [1, 0]}, "positive"),
    ],
)
def test_bad_input_is_named(options, message):
    frame = labelled(30, [3, 4])[0].with_columns(y=np.arange(30))
    with pytest.raises(hgr.InputError, match=message):
        hgr.lasso_path(frame, **{"target": "y"} | options)


@pytest.mark.parametrize("snps", [True, False])
def test_the_default_path_passes_the_best_penalty_and_can_choose_it(snps, tmp_path):
    random = np.random.default_rng(0)
    x = random.binomial(2, 0.4, (1500, 1200 if snps else 300))
    count, noise = (150, 5) if snps else (8, 0.03)
    y = x[:, :count] @ random.normal(size=count) + noise * random.normal(size=len(x))
    data = hgr.Genotypes.from_array(x) if snps else pl.DataFrame(x.astype(str))
    hgr.save(hgr.lasso_path(data[:500], y[:500], 30, choose=True), tmp_path / "path.hgr")
    path, new = hgr.load(tmp_path / "path.hgr"), data[500:]
    predicted = path.predict(new)
    errors = np.mean((predicted - y[500:, None]) ** 2, axis=0)
    assert errors.argmin() < 29 or errors.min() < 1.3 * noise**2
    assert errors[path.best] < 1.05 * errors.min()
    assert path.r2.max() == pytest.approx(1 - errors[path.best] / errors[0], abs=0.12)
    np.testing.assert_allclose(path.at().predict(new), predicted[:, path.best])
    np.testing.assert_allclose(path.explain(new, index=10).sum_horizontal(), predicted[:, 10])


def test_the_command_predicts_at_a_saved_paths_best_penalty(tmp_path, capsys):
    penguins = hgr.example().drop_nulls()
    penguins.write_csv(table := tmp_path / "penguins.csv")
    hgr.save(path := hgr.lasso_path(table, "body_mass_g", 10, choose=True), tmp_path / "path.hgr")
    main(["predict", str(tmp_path / "path.hgr"), str(table), "--explain"])
    found = pl.read_csv(capsys.readouterr().out.encode())["prediction"]
    np.testing.assert_allclose(found, path.predict(penguins)[:, path.best])


def test_a_path_for_classes_is_explained_and_needs_rows_to_choose():
    penguins = hgr.example()
    path = hgr.lasso_path(penguins, "species", 10)
    parts = path.explain(penguins, label="Gentoo").sum_horizontal()
    np.testing.assert_allclose(parts, path.predict(penguins)[:, -1, 2], atol=1e-12)
    with pytest.raises(hgr.InputError, match="choose=True"):
        path.at()
    with pytest.raises(hgr.InputError, match="needs rows"):
        hgr.lasso_path(hgr.marginals(penguins), "species", choose=True)
