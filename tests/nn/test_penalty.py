import numpy as np
import pytest

import hgr
import hgr.nn

torch = pytest.importorskip("torch", reason="needs the nn extra")
penalty = hgr.nn.DependencePenalty()


def normals(count, rows=4000):
    return torch.randn(count, rows, generator=torch.Generator().manual_seed(0))


def test_it_is_the_maximal_correlation():
    x, y, z = normals(3)
    for other, expected in (y, 0), (x, 1), (x**2, 1), (x > 0, 1), (0.6 * x + 0.8 * y, 0.6):
        assert penalty(x, other) == pytest.approx(expected, abs=0.05)
    flipped = (x > 0) ^ (z > 0.8416)  # a fifth of the bits
    assert penalty((x > 0).float(), flipped) == pytest.approx(0.6, abs=0.04)
    assert penalty(torch.stack([y, z, x], 1), (x > 0).long() + (x > 1)) > 0.9


def test_scales_outliers_and_small_batches_make_no_dependence():
    x, y, z = normals(3)
    assert penalty(1e-6 * x, 1e6 * (x + y)) == pytest.approx(float(penalty(x, x + y)), abs=1e-4)
    x[0] = y[0] = 50
    assert abs(penalty(x, y)) < 0.05 and abs(penalty(x / z, y)) < 0.05
    batches = zip(x.split(40), y.split(40), strict=True)
    assert abs(np.mean([penalty(a, b) for a, b in batches])) < 0.06


def test_given_removes_only_what_it_explains():
    x, y, z = normals(3)
    label = (z > 0).long() + (z > 1)
    for given, effect in (z, z**2), (label, 2 * label):
        assert penalty(x + effect, y + effect) > 0.5
        assert abs(penalty(x + effect, y + effect, given)) < 0.08
        assert penalty(x + effect, 0.6 * x + 0.8 * y, given) > 0.45
    assert penalty(x, (x > 0) ^ (z > 0), given=z > 0) > 0.9


def test_gradients_are_true_and_always_finite():
    x, y, z = normals(3, 40).double()
    for given in None, z, z > 0:
        x = x.detach().requires_grad_()
        assert torch.autograd.gradcheck(penalty, (x, x.detach() + y, given), fast_mode=True)
    pair = torch.stack([x, z], 1).detach(), torch.stack([x + y, y * z], 1).detach()
    assert torch.autograd.gradcheck(penalty, [p.requires_grad_() for p in pair], fast_mode=True)
    for output in x * 0 + 0.1, (x - 1).relu(), x.sign(), x[:1], x[:2], x.bfloat16():
        for protected in y, y > 0, y > 9, torch.arange(40):
            value = penalty(output, protected[: len(output)])
            (gradient,) = torch.autograd.grad(value, output)
            assert value.isfinite() and gradient.isfinite().all()
    assert penalty(x * torch.inf, y).isnan()


def test_wide_sides_have_the_same_value_either_way_round_and_true_gradients():
    wide, narrow = normals(30, 400).double().T.split([24, 6], 1)
    narrow = (narrow + wide[:, :6]).requires_grad_()
    value = penalty(wide, narrow.detach())
    assert value > 0.5 and not value.requires_grad
    assert penalty(narrow, wide).item() == pytest.approx(value.item())
    for inputs in (wide, narrow), (wide.clone().requires_grad_(), narrow):
        assert torch.autograd.gradcheck(penalty, inputs, fast_mode=True)


def test_training_drops_the_input_that_leaks():
    fair, attribute, noise = normals(3)
    inputs = torch.stack([fair, attribute**2 - 1 + 0.1 * noise], 1)
    weights = torch.ones(2, requires_grad=True)
    optimiser = torch.optim.Adam([weights], 0.03)
    for rows in torch.arange(4000).repeat(10).split(400):
        scores = inputs[rows] @ weights
        error = (scores - inputs[rows].sum(1)).square().mean()
        optimiser.zero_grad()
        (error + 20 * penalty(scores, attribute[rows])).backward()
        optimiser.step()
    assert weights[0] > 0.8 and abs(weights[1]) < 0.1


def test_bad_input_is_refused():
    x, y = normals(2)
    for protected in y[:5], y.numpy(), y * torch.nan, torch.arange(4000), y.reshape(-1, 1, 1):
        with pytest.raises(hgr.InputError):
            penalty(x, protected)
