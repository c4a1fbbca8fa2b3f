import numpy as np
import pytest

from hgr.errors import InputError
from hgr.nn.patches import patch_views


def test_a_digit_gives_64_patches_named_by_their_first_pixel():
    images = np.arange(2 * 28 * 28).reshape(2, 28, 28)
    X, views = patch_views(images)
    assert X.shape == (2, 64 * 36)
    assert list(views)[-1] == "y21_x21"
    assert np.array_equal(X[:, views["y3_x6"]].reshape(2, 6, 6), images[:, 3:9, 6:12])


def test_channels_stay_with_their_patch():
    images = np.arange(2 * 3 * 4 * 7).reshape(2, 3, 4, 7)
    X, views = patch_views(images, size=2, stride=2)
    assert len(views) == 6
    assert np.array_equal(X[:, views["y2_x4"]].reshape(2, 3, 2, 2), images[:, :, 2:4, 4:6])


@pytest.mark.parametrize(
    ("shape", "size", "stride"), [((5, 784), 6, 3), ((5, 8, 8, 3), 6, 3), ((5, 8, 8), 2, 0)]
)
def test_patches_that_do_not_fit_are_refused(shape, size, stride):
    with pytest.raises(InputError):
        patch_views(np.zeros(shape), size, stride)
