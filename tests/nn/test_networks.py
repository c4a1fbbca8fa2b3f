import pytest

torch = pytest.importorskip("torch", reason="needs the nn extra")

from hgr.nn import BatchedMLP  # noqa: E402


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("hidden", [(), (16, 8)])
@pytest.mark.parametrize("widths", [[2, 2, 2], [3, 1, 3, 2]])
def test_each_view_reads_its_own_columns_and_no_others(widths, hidden, shared):
    generator = torch.Generator().manual_seed(0)
    network = BatchedMLP(widths, 2, hidden, shared=shared, generator=generator)
    inputs = torch.randn(20, sum(widths), generator=generator, requires_grad=True)
    features = network(inputs)
    assert features.shape == (len(widths), 20, 2)
    owners = torch.repeat_interleave(torch.tensor(widths))
    for view, own in enumerate(features):
        (gradient,) = torch.autograd.grad(own.sum(), inputs, retain_graph=True)
        assert torch.equal(gradient.any(0), owners == view)
