import gzip
import json

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.svm import LinearSVC

from hgr.errors import InputError

torch = pytest.importorskip("torch", reason="needs the nn extra")

from benchmarks import mnist  # noqa: E402
from benchmarks.linear_svm import LinearSVM  # noqa: E402


def test_the_svm_is_liblinears():
    X, y = load_digits(return_X_y=True)
    features, penalty = torch.tensor(X).float(), 0.01
    svm = LinearSVM.unfitted(features, 10).fit(features, torch.tensor(y), penalty)
    scaled = ((features - svm.mean) @ svm.axes).numpy()
    peer = LinearSVC(C=1 / (2 * penalty * len(y)), intercept_scaling=100, tol=1e-6).fit(scaled, y)
    np.testing.assert_allclose(svm.weights.T, peer.coef_, atol=0.01)


def test_the_command_prints_the_table_and_resumes(tmp_path, capsys):
    small, labels = load_digits(return_X_y=True)
    images = np.pad(
        np.kron(small.reshape(-1, 8, 8) * 15, np.ones((3, 3))), [(0, 0), (2, 2), (2, 2)]
    )
    for part, rows in ("train", slice(1500)), ("t10k", slice(1500, None)):
        pixels = bytes(16) + images[rows].astype(np.uint8).tobytes()
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(pixels, 1))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(
            bytes(8) + bytes(labels[rows].tolist())
        )
    results, methods = tmp_path / "results.json", ("eq. 45", mnist.NEAR + mnist.PLAIN, mnist.PCA)
    options = {"methods": methods, "sizes": (4,), "quick": True, "results": results, "steps": 20}
    mnist.main(tmp_path, hidden=(16,), **options)
    first = capsys.readouterr()
    (cells,) = json.loads(results.read_text()).values()
    assert len(cells) == 3
    assert max(cell["error"] for cell in cells.values()) < 50
    assert f"| eq. 45 | {cells['eq. 45, k = 4']['error']:.2f} (3.46) |" in first.out
    mnist.main(tmp_path, hidden=(16,), **options)
    assert capsys.readouterr() == (first.out, "")


def test_a_folder_without_the_files_is_refused(tmp_path):
    with pytest.raises(InputError, match="neither train-images"):
        mnist.main(tmp_path)
