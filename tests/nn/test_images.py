"""Shared weights, augmentation and the image distortion."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import hgr
from hgr.errors import InputError

torch = pytest.importorskip("torch", reason="needs the nn extra")

from hgr.nn import ImageDistortion, NeuralCommonFeatures, h_score, patch_views  # noqa: E402

NONE = dict.fromkeys(["rotation", "shear", "stretch", "shift", "brightness", "noise"], 0)
BRIEF = {"max_steps": 60, "hidden": (16,), "validation_fraction": 0}


def blobs(n=300, shape=(12, 12)):
    """A bright spot at a random place, from 0 to 255."""
    y, x = np.indices(shape)
    a, b = np.random.default_rng(0).uniform(2, 10, (2, n, 1, 1))
    return (255 * np.exp(-((y - a) ** 2 + (x - b) ** 2) / 12)).astype(np.uint8)


@pytest.mark.parametrize(
    ("shape", "size", "stride"), [((28, 28), 6, 3), ((3, 9, 14), 4, 2), ((2, 11, 8), 3, 4)]
)
def test_no_distortion_gives_the_patches_back(shape, size, stride):
    X, views = patch_views(np.random.default_rng(0).normal(size=(3, *shape)), size, stride)
    X = torch.tensor(X).float()
    torch.testing.assert_close(ImageDistortion(views, **NONE)(X), X, atol=1e-4, rtol=0)


def test_each_patch_is_cut_from_its_own_moved_image():
    """On ramps, a pixel's value is its place."""
    X, views = patch_views(np.indices((18, 24))[None].repeat(200, axis=0), 6, 3)
    X = torch.tensor(X).float()
    torch.manual_seed(0)
    moved = ImageDistortion(views, **NONE | {"shift": 0.5})(X) - X
    a, b = (moved[:, views[name]].reshape(200, 2, 36) for name in ("y6_x6", "y6_x9"))
    assert a.std(2).max() < 1e-4
    assert 2.9 < a.abs().max() <= 3 + 1e-4
    assert torch.cat([a[..., 0], b[..., 0]], 1).T.corrcoef().triu(1).abs().max() < 0.25


def test_the_distortion_has_no_units():
    X, views = patch_views(blobs(5))
    distort, X = ImageDistortion(views), torch.tensor(X).float()
    results = []
    for pixels in X, X / 100 - 3:
        torch.manual_seed(0)
        results.append(distort(pixels))
    torch.testing.assert_close(results[0] / 100 - 3, results[1], atol=1e-4, rtol=0)
    assert distort(X * 0 + 2).allclose(torch.tensor(2.0))


def test_nearness_falls_with_the_distance_between_patches():
    views = patch_views(blobs(1))[1]
    np.testing.assert_allclose(views.nearness()[0, [1, 3, 4, 2]], np.exp([-0.5, -0.5, -1, -2]))


def test_a_fit_to_images_is_seeded_has_no_units_and_is_saved(tmp_path):
    X, views = patch_views(blobs())
    options = {"shared_weights": True, "augment": ImageDistortion(views)}
    model = NeuralCommonFeatures(2, views, 10 * views.nearness(), **options, **BRIEF)
    state = torch.get_rng_state()
    scores = model.fit_transform(X)
    assert torch.equal(state, torch.get_rng_state())
    assert model.network_.first[0].weight.shape == (1, 36, 16)
    again = pickle.loads(pickle.dumps(clone(model))).fit_transform(X / 255)
    np.testing.assert_allclose(again, scores, atol=0.02)
    hgr.save(model, tmp_path / "model.hgr")
    np.testing.assert_allclose(hgr.load(tmp_path / "model.hgr").transform(X), scores)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_features_ignore_what_augment_changes(bfloat16):
    random = np.random.default_rng(0)
    strong, weak = random.normal(size=(2, 1500))
    X = np.column_stack([strong, weak, strong, weak + 0.5 * random.normal(size=1500)])

    def blur_first(inputs):
        return inputs + torch.tensor([4.0, 0]) * torch.randn_like(inputs)

    for augment, expected in (None, strong), ({"view1": blur_first, "view2": blur_first}, weak):
        model = NeuralCommonFeatures(
            1, [[0, 1], [2, 3]], hidden=(), augment=augment, bfloat16=bfloat16, learning_rate=0.03
        )
        assert abs(np.corrcoef(model.fit_transform(X)[:, 0], expected)[0, 1]) > 0.9


def test_a_loss_of_ones_own_is_what_is_minimised():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    model = NeuralCommonFeatures(1, loss=lambda f: -h_score(*f), hidden=())
    model.fit(np.column_stack([x, 0.8 * x + 0.6 * noise]))
    assert model.validation_losses_[-1] == pytest.approx(-(0.8**2) / 2, abs=0.08)


def test_bad_options_are_refused():
    X, views = patch_views(blobs(20))
    for options, message in [
        ({"views": dict(views), "augment": ImageDistortion(views)}, "the very `views`"),
        ({"augment": ImageDistortion(patch_views(blobs(1), 4)[1])}, "take 144 columns"),
        ({"augment": {"nowhere": abs}}, "augment must be a function"),
        ({"augment": lambda x: x[:, :3]}, "shape that it is given"),
        ({"loss": torch.sum, "gamma": 3}, "place of gamma"),
        ({"shared_weights": True, "networks": [torch.nn.Linear(36, 2)] * 9}, "same layers"),
    ]:
        with pytest.raises(InputError, match=message):
            NeuralCommonFeatures(**{"views": views} | BRIEF | options).fit(X)
    with pytest.raises(InputError, match="Fewer than two views vary"):
        NeuralCommonFeatures(views=views).fit(X * np.nan)
    with pytest.raises(InputError, match="shift must be"):
        ImageDistortion(views, shift=-1)
