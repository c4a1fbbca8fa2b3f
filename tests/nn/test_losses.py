import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hgr.errors import InputError

torch = pytest.importorskip("torch", reason="needs the nn extra")

from hgr.nn import BatchedMLP, CommonInformationLoss, h_score  # noqa: E402
from hgr.nn.training import train  # noqa: E402

MATRIX = np.array([[0, 2, 8], [2, 0, 0.5], [8, 0.5, 0]])
EVERY_FORM = pytest.mark.parametrize(
    ("gamma", "nested"), list(itertools.product([None, 3.0, MATRIX], [False, True]))
)


def plain_h(f, g, unbiased):
    """The definition, with each product of expectations as a mean over pairs of rows."""
    products = f @ g.T
    independent = products[~torch.eye(len(f), dtype=bool)] if unbiased else products
    return products.diagonal().mean() - independent.mean() - independent.square().mean() / 2


def plain_loss(views, gamma, nested=False, unbiased=True):
    if nested:
        k = views[0].shape[1]
        cut = ([f[:, :size] for f in views] for size in range(1, k + 1))
        return sum(plain_loss(prefix, gamma, False, unbiased) for prefix in cut) / k
    pairs = itertools.combinations(range(len(views)), 2)
    weights = np.broadcast_to(1 if gamma is None else gamma, (len(views),) * 2)
    between = sum(weights[i, j] * plain_h(views[i], views[j], unbiased) for i, j in pairs)
    if gamma is None:
        return -sum(plain_h(f, f, unbiased) for f in views) / 2 - between
    return sum(f.square().sum(1).mean() for f in views) / 2 - between


def random_views(d, n, k, seed=0):
    values = np.random.default_rng(seed).normal(0.3, 1, (d, n, k))
    return [torch.tensor(view, requires_grad=True) for view in values]


@given(
    st.integers(2, 5),
    st.integers(2, 9),
    st.integers(1, 5),
    st.sampled_from(["none", "one", "matrix"]),
    st.booleans(),
    st.booleans(),
)
def test_value_and_gradient_follow_the_equations(d, n, k, kind, nested, unbiased):
    upper = np.random.default_rng(d).integers(1, 9, (d, d))
    gamma = {"none": None, "one": 2.5, "matrix": upper + upper.T}[kind]
    views = random_views(d, n, k)
    ours = CommonInformationLoss(gamma, nested=nested, unbiased=unbiased)(views)
    plain = plain_loss(views, gamma, nested, unbiased)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, views) for loss in (ours, plain)))


@pytest.mark.parametrize("unbiased", [False, True])
def test_h_score_follows_its_definition(unbiased):
    f, g = random_views(2, 7, 3)
    torch.testing.assert_close(h_score(f, g, unbiased=unbiased), plain_h(f, g, unbiased))


@EVERY_FORM
@pytest.mark.parametrize("k", [2, 4])
def test_first_and_second_derivatives(gamma, nested, k):
    loss = CommonInformationLoss(gamma, nested=nested)
    stacked = torch.stack(random_views(3, 4, k))
    assert torch.autograd.gradcheck(loss, stacked, fast_mode=True)
    assert torch.autograd.gradgradcheck(loss, stacked, fast_mode=True)


@EVERY_FORM
def test_batches_of_two_rows_average_to_the_population_loss(gamma, nested):
    population = torch.stack(random_views(3, 4, 2))
    batches = [population[:, rows] for rows in itertools.product(range(4), repeat=2)]
    exact = CommonInformationLoss(gamma, nested=nested, unbiased=False)
    mean = sum(map(CommonInformationLoss(gamma, nested=nested), batches)) / len(batches)
    torch.testing.assert_close(mean, exact(population))
    assert abs(sum(map(exact, batches)) / len(batches) - exact(population)) > 0.1


def best_features(counts, k, score):
    """The value of each row and column of a table of counts that maximises `score`."""
    cells = np.repeat(np.argwhere(counts >= 0), counts.ravel(), axis=0).T
    random = np.random.default_rng(0)
    tables = [torch.tensor(random.normal(0, 0.1, (n, k)), requires_grad=True) for n in counts.shape]
    optimiser = torch.optim.LBFGS(tables, 1, 300, None, 1e-12, 1e-16, line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        loss = -score(*(table[own] for table, own in zip(tables, cells, strict=True)))
        loss.backward()
        return loss

    optimiser.step(closure)
    return [table.detach()[own] for table, own in zip(tables, cells, strict=True)]


def test_soft_hgr_gives_fishers_scores_for_eye_colour(public_data):
    """The figures are those of `corresp(caith)` in R's MASS."""

    def soft_hgr(f, g):
        return h_score(f - f.mean(0), g - g.mean(0), unbiased=False)

    counts = pl.read_csv(public_data / "tables" / "caithness.csv")[:, 1:].to_numpy()
    f, g = best_features(counts, 1, soft_hgr)
    assert (2 * soft_hgr(f, g)).sqrt() == pytest.approx(0.4463684, abs=1e-6)
    scores = ((f - f.mean()) / f.std(correction=0))[counts.sum(axis=1).cumsum() - 1, 0]
    published = [0.89679252, 0.98731818, -0.07530627, -1.57434710]
    np.testing.assert_allclose(scores * scores[0].sign(), published, atol=1e-4)


def test_neural_svd_gives_greenacres_inertias_in_order(public_data):
    """The figures are those of `ca(smoke)` in R."""
    counts = pl.read_csv(public_data / "tables" / "smoke.csv")[:, 1:].to_numpy()
    f, g = best_features(counts, 3, lambda f, g: h_score(f, g, nested=True, unbiased=False))
    inertias = f.square().mean(0) * g.square().mean(0)
    np.testing.assert_allclose(inertias, [0.074759, 0.010017, 0.000414], atol=2e-6)


def test_nested_loss_finds_the_powers_of_a_gaussian_correlation():
    rho, generator = 0.7, torch.Generator().manual_seed(0)

    def pairs(n):
        x, noise = torch.randn(2, n, generator=generator)
        return torch.stack([x, rho * x + (1 - rho**2) ** 0.5 * noise], dim=1)

    network = BatchedMLP([1, 1], 3, (32, 32), generator=generator)
    train(
        network,
        lambda: -h_score(*network(pairs(1024)), nested=True),
        max_steps=1500,
        learning_rate=0.01,
    )
    f, g = network(pairs(200_000)).detach().numpy()
    found = [np.corrcoef(f[:, i], g[:, i])[0, 1] for i in range(3)]
    np.testing.assert_allclose(found, [rho, rho**2, rho**3], atol=0.015)


@EVERY_FORM
def test_autocast_keeps_the_loss_in_full_precision(gamma, nested):
    loss = CommonInformationLoss(gamma, nested=nested)
    views = [view.detach().bfloat16().requires_grad_() for view in random_views(3, 64, 4)]
    with torch.autocast("cpu"):
        value = loss(views)
    assert value.dtype == torch.float32
    torch.testing.assert_close(value, loss([view.float() for view in views]))
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(value, views))


@pytest.mark.parametrize(("gamma", "nested"), [(None, False), (3.0, True), (MATRIX, False)])
def test_compiles_to_one_graph(gamma, nested):
    torch.compiler.reset()
    loss, views = CommonInformationLoss(gamma, nested=nested), random_views(3, 8, 2)
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)(views)
    torch.testing.assert_close(compiled, loss(views))
    torch.testing.assert_close(*(torch.autograd.grad(v, views) for v in (compiled, loss(views))))


@EVERY_FORM
def test_every_tensor_is_made_on_the_features_device(gamma, nested):
    loss, views = CommonInformationLoss(gamma, nested=nested), random_views(3, 8, 2)
    with torch.device("meta"):
        value = loss(views)
    torch.testing.assert_close(value, loss(views))


@pytest.mark.parametrize(
    ("gamma", "shapes", "message"),
    [
        (None, [(5, 2)], "at least two views"),
        (None, [(5, 2), (5, 3)], r"one shape, not \(5, 2\) and \(5, 3\)"),
        (None, [(1, 2), (1, 2)], "at least two rows"),
        (None, [(5,), (5,)], "rows x k"),
        (MATRIX, [(5, 2), (5, 2)], "for 3 views, not 2"),
        (-1, [(5, 2), (5, 2)], "positive"),
    ],
)
def test_bad_input_names_its_cause(gamma, shapes, message):
    with pytest.raises(InputError, match=message):
        CommonInformationLoss(gamma)([torch.ones(shape) for shape in shapes])
