import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import linprog

import hgr

SHAPES = [(2, 2, 2), (2, 2, 2, 2, 2), (3, 2, 4, 2), (2, 3, 3), (2, 2, 2, 4)]


def needs_solver():
    pytest.importorskip("clarabel", reason="needs the extra `exact`")


def tables_of(pmf):
    """Every pairwise table of a joint, whose variables are named 0, 1, ... and last y."""
    names = [*map(str, range(pmf.ndim - 1)), "y"]
    return {
        (names[i], names[j]): pmf.sum(axis=tuple(set(range(pmf.ndim)) - {i, j}))
        for i, j in itertools.combinations(range(pmf.ndim), 2)
    }


def cells_of(shape):
    cells = np.indices(shape).reshape(len(shape), -1)
    return dict(zip([*map(str, range(len(shape) - 1)), "y"], cells, strict=True))


def random_joint(shape, seed, evenness=1.0):
    return np.random.default_rng(seed).dirichlet(np.full(np.prod(shape), evenness)).reshape(shape)


def maximal_correlation(pmf):
    table = pmf.reshape(-1, pmf.shape[-1])
    table = table[table.sum(axis=1) > 0]
    return np.linalg.svd(table / np.sqrt(np.outer(table.sum(1), table.sum(0))))[1][1]


def moment_matrix(shape):
    """The linear map from a flat joint to all its pairwise tables."""
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array([np.concatenate([t.ravel() for t in tables_of(u).values()]) for u in units]).T


@pytest.mark.parametrize("shape", SHAPES)
def test_the_bound_is_below_the_minimum_and_equals_it_when_certified(shape):
    needs_solver()
    verdicts = set()
    for seed in range(12):
        pmf = random_joint(shape, seed, evenness=[0.15, 1, 8][seed % 3])
        found = hgr.minimum_correlation(tables_of(pmf), "y")
        exact = found.joint(exact=True)
        verdicts.add(found.certified)
        assert found.lower_bound - 1e-6 <= exact.correlation <= maximal_correlation(pmf) + 1e-6
        if found.certified:
            assert exact.correlation == pytest.approx(found.lower_bound, abs=1e-5)
            assert found.joint().method == "closed form"
        for joint in exact, found.joint():
            assert maximal_correlation(joint.to_array()) == pytest.approx(
                exact.correlation, abs=1e-5
            )
            for pair, table in tables_of(joint.to_array()).items():
                np.testing.assert_allclose(table, tables_of(pmf)[pair], atol=1e-7)
    assert verdicts == {True, False}


@pytest.mark.parametrize("shape", [(2, 2, 2, 2), (2, 3, 3)])
def test_the_programme_matches_cvxpy(shape):
    cp = pytest.importorskip("cvxpy", reason="needs the extra `exact`")
    pmf, classes = random_joint(shape, 3, 0.3), shape[-1]
    p, root = cp.Variable(pmf.size, nonneg=True), np.sqrt(pmf.reshape(-1, classes).sum(axis=0))
    table = cp.reshape(p, (-1, classes), order="C")
    scaled, top = table @ np.diag(1 / root), cp.Variable()
    corner = top * np.eye(classes) + np.outer(root, root)
    block = cp.bmat([[cp.diag(cp.sum(table, axis=1)), scaled], [scaled.T, corner]])
    moments = moment_matrix(shape)
    cp.Problem(cp.Minimize(top), [moments @ p == moments @ pmf.ravel(), block >> 0]).solve(
        "CLARABEL"
    )
    ours = hgr.minimum_correlation(tables_of(pmf), "y").joint(exact=True)
    assert ours.correlation == pytest.approx(np.sqrt(top.value), abs=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_distributions_near_uniform_are_certified(shape):
    for seed in range(5):
        pmf = 0.9 / np.prod(shape) + 0.1 * random_joint(shape, seed)
        assert hgr.minimum_correlation(tables_of(pmf), "y").certified


def test_the_randomised_rule_is_within_twice_the_best_worst_case():
    shape, checked = (2, 3, 2, 2), 0
    moments, points = moment_matrix(shape), 12
    for seed in range(15):
        pmf = random_joint(shape, seed, 0.6)
        if not hgr.minimum_correlation(tables_of(pmf), "y").certified:
            continue
        cells = pl.DataFrame(cells_of(shape)).cast(pl.String)
        model = hgr.RenyiClassifier(ridge=0).fit(cells.drop("y"), cells["y"], 1e6 * pmf.ravel())
        wrong = 1 - model.randomized_proba(cells.drop("y")[::2])
        ours = -linprog(-wrong.ravel(), A_eq=moments, b_eq=moments @ pmf.ravel()).fun
        # By the minimax theorem, the best worst case is the largest Bayes error in the class.
        below = np.hstack([-np.eye(2 * points), np.eye(points).repeat(2, axis=0)])
        best = -linprog(
            np.append(np.zeros(2 * points), -np.ones(points)), below, np.zeros(2 * points),
            np.pad(moments, ((0, 0), (0, points))), moments @ pmf.ravel(),
        ).fun  # fmt: skip
        assert best - 1e-7 <= ours <= 2 * best + 1e-7
        checked += 1
    assert checked >= 5


def test_unbalanced_classes_with_independent_columns_give_zero():
    pmf = np.einsum("i,j,k->ijk", [0.3, 0.7], [0.5, 0.5], [0.1, 0.9])
    assert hgr.minimum_correlation(tables_of(pmf), "y").lower_bound == pytest.approx(0, abs=1e-7)


def test_a_failed_check_shows_its_levels_and_may_still_be_tight():
    needs_solver()
    pmf = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.2, 0.8], [0, 0]]]) / 3
    found = hgr.minimum_correlation(tables_of(pmf), "y")
    assert not found.certified
    assert (found.violation.levels, found.violation.label) == ({"0": 1, "1": 1}, 0)
    assert found.violation.value == pytest.approx(-0.5)
    assert found.h({"0": [1], "1": [1]})[0, 1] == pytest.approx(1.5)
    assert "Not proven tight" in repr(found)
    assert found.lower_bound == pytest.approx(0.665912, abs=1e-6)
    assert found.joint().correlation == pytest.approx(0.665912, abs=1e-6)


def test_the_certificate_searches_the_other_minimisers():
    # A fine column and two coarsenings of it. Spreading the effect over all three, as the
    # least-norm fit does, leaves [0, 1] where the levels never meet; the fine one alone does not.
    fine, y = np.repeat(np.arange(4), 2), np.tile([0, 1], 4)
    chance = np.array([0.02, 0.95, 0.98, 0.9])[fine]
    data = {"fine": fine, "high": fine // 2, "low": fine % 2, "y": y}
    found = hgr.minimum_correlation(data, "y", weights=np.where(y, chance, 1 - chance) / 4)
    everywhere = dict(zip(data, np.indices((4, 2, 2)).reshape(3, -1), strict=False))
    assert found.certified
    assert found.h(everywhere).min() >= -1e-8
    np.testing.assert_allclose(found.h(data)[:, 1], chance, atol=1e-8)


def test_rows_marginals_and_tables_agree_with_canonical_correlation():
    random = np.random.default_rng(0)
    x = random.integers(4, size=(3000, 3))
    frame = pd.DataFrame(x, columns=list("abc")).astype(str)
    frame["y"] = ((x[:, 0] % 2 + x[:, 1] + random.integers(5, size=3000)) // 3).astype(str)
    sides = (
        pd.get_dummies(f, drop_first=True).astype(float)
        for f in (frame[["a", "b", "c"]], frame["y"])
    )
    left, right = (np.linalg.qr(side - side.mean())[0] for side in sides)
    tables = {(a, b): pd.crosstab(frame[a], frame[b]) for a, b in itertools.combinations(frame, 2)}
    for data in frame, hgr.marginals(frame), tables:
        found = hgr.minimum_correlation(data, "y")
        assert found.lower_bound == pytest.approx(np.linalg.norm(left.T @ right, 2))
        assert found.n == pytest.approx(3000)
        assert 0 < found.lower_bound - found.estimate < 0.01


@pytest.mark.parametrize(("n", "p", "classes"), [(100, 60, 2), (300, 30, 2), (300, 20, 5)])
def test_the_estimate_on_noise_is_zero_however_high_the_bound(n, p, classes):
    estimates = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        found = hgr.minimum_correlation(
            random.integers(4, size=(n, p)), random.integers(classes, size=n)
        )
        estimates.append(found.estimate)
        assert found.lower_bound > 0.4
    assert np.count_nonzero(estimates) <= 2
    assert "estimated" in repr(found).splitlines()[0]


def test_the_estimate_recovers_a_known_correlation_of_numbers():
    random = np.random.default_rng(0)
    x = random.standard_normal((1500, 8))
    y = 0.6 * x[:, 0] + 0.8 * random.standard_normal(1500)
    found = hgr.minimum_correlation(np.exp(x), y**3)
    assert found.estimate == pytest.approx(0.6, abs=0.04)
    assert found.lower_bound > 0.7


def test_a_certified_sample_has_a_closed_form_joint_at_any_width():
    random = np.random.default_rng(0)
    x = random.integers(2, size=(20_000, 30))
    frame = pl.DataFrame(x).with_columns(y=random.random(20_000) < 0.35 + 0.3 * x[:, 0])
    found = hgr.minimum_correlation(frame, "y")
    joint = found.joint()
    assert joint.correlation == pytest.approx(found.lower_bound)
    np.testing.assert_allclose(joint.conditional(frame[:50]), found.h(frame[:50]))
    assert joint.probability(joint.to_frame()).sum() == pytest.approx(1)
    drawn = joint.sample(20_000, seed=1)
    assert drawn.filter(pl.first() == 1)["y"].mean() == pytest.approx(0.65, abs=0.02)
    assert joint.probability(frame[:1].with_columns(y=None)).tolist() == [0]
    with pytest.raises(hgr.InputError, match="100,000 combinations"):
        found.joint(exact=True)


def test_a_missing_target_is_not_a_class_in_marginals_either():
    frame = hgr.example().select("species", "island", "sex")  # sex goes missing more on one island
    assert hgr.minimum_correlation(frame, "sex").lower_bound < 0.02
    found = hgr.minimum_correlation(hgr.marginals(frame), "sex")
    assert (found.lower_bound < 0.02, found.classes) == (True, ("female", "male"))


def test_too_many_levels_are_refused_before_any_matrix_is_made():
    with pytest.raises(hgr.InputError, match="10,000 levels"):
        hgr.minimum_correlation(np.random.default_rng(0).random((100, 300)), np.arange(100) % 2)


def test_contradicting_tables_are_refused_by_name():
    tables = tables_of(random_joint((2, 2, 2, 2), 0, 5))
    tables["1", "y"] = np.array([[0.7, 0.1], [0.1, 0.1]])
    with pytest.raises(hgr.InputError, match="table of '1' and 'y' contradicts"):
        hgr.minimum_correlation(tables, "y")
    del tables["1", "y"]
    with pytest.raises(hgr.InputError, match="no table of '1' and 'y'"):
        hgr.minimum_correlation(tables, "y")


@pytest.mark.parametrize("agreement", [0.0, 0.3])
def test_tables_that_no_joint_has_are_refused(agreement):
    # Of three bits, two always agree. At 0.3 the covariance is still positive definite.
    table = np.array([[agreement, 1 - agreement], [1 - agreement, agreement]]) / 2
    with pytest.raises(hgr.InputError, match="No joint distribution"):
        hgr.pairwise_marginals(dict.fromkeys([("a", "b"), ("a", "y"), ("b", "y")], table))


def test_rounded_percentages_with_labels_in_any_order_are_accepted():
    pmf = random_joint((3, 2, 2), 4, 5)
    tables = {pair: (100 * table).round(2) for pair, table in tables_of(pmf).items()}
    tables["0", "y"] = pd.DataFrame(tables["0", "y"], list("cab"))[::-1]
    counts = hgr.pairwise_marginals(tables, levels={"0": list("cab")}, n=5000)
    exact = hgr.minimum_correlation(tables_of(pmf), "y")
    assert hgr.minimum_correlation(counts, "y").lower_bound == pytest.approx(
        exact.lower_bound, abs=1e-3
    )
    assert hgr.RenyiClassifier().fit(counts, "y").classes_.tolist() == [0, 1]


def test_published_sets(public_data):
    adult = (
        pl.read_csv(public_data / "uci" / "adult.csv.gz").drop("split").select(pl.col(pl.String))
    )
    assert hgr.minimum_correlation(adult, "class").lower_bound == pytest.approx(0.578, abs=5e-4)
    promoters = hgr.minimum_correlation(pl.read_csv(public_data / "uci" / "promoters.csv"), "class")
    assert promoters.lower_bound == pytest.approx(1)
    assert 0.6 < promoters.estimate < 0.9
    assert not promoters.certified
