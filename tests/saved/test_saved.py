"""Each format's files are kept in a folder. Later releases must open them: never remake them."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import hgr

FOLDER = Path(__file__).parent / "v1"
KEPT = sorted(FOLDER.parent.glob("v*/*.hgr"))
STRANGE = [None, True, -1, 0, 70_000, 1.5, float("nan"), "", "x", [], {}, [[]], [0], {"a": 1}]


@pytest.fixture(params=KEPT, ids=lambda path: f"{path.parent.name}-{path.stem}")
def kept(request):
    if "Neural" in request.param.stem:
        pytest.importorskip("torch", reason="needs the extra `nn`")
    return request.param


def unpack(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("header").tobytes()), arrays


def pack(path, header, arrays):
    with path.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return path


def places(node):
    """Each (container, key) of a JSON value. Of a long list only the first few are visited."""
    for key in list(node) if isinstance(node, dict) else range(min(len(node), 3)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def use(loaded):
    """Run the kernels of whatever was loaded, and give its figures."""
    table = hgr.example()[::40]
    if isinstance(loaded, hgr.Schema):
        return hgr.marginals(table, loaded).level_counts
    if isinstance(loaded, hgr.Marginals):
        return loaded.counts(range(len(loaded.names))).sum(axis=0)
    repr(loaded)
    if isinstance(loaded, hgr.RenyiSelector):
        return loaded.transform(table).shape
    if hasattr(loaded, "transform"):
        return loaded.transform(table)
    if hasattr(loaded, "penalties"):
        return np.c_[loaded.predict(table), loaded.at().predict(table)]
    loaded.effects()
    if getattr(loaded, "panel", None) is not None:
        cohort = hgr.Genotypes.from_array([[0, 2, 0, 1], [1, 1, 2, 0], [2, 2, 1, 2]])
        return loaded.predict(cohort, {"age": [10, 20, 50]})
    if hasattr(loaded, "predict_interval"):
        return np.c_[loaded.predict(table), loaded.predict_interval(table)]
    return loaded.predict(table) if hasattr(loaded, "correlation") else loaded.predict_proba(table)


def load_or_refuse(path):
    """Any error but an `InputError` fails the test."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            use(hgr.load(path))
    except hgr.InputError:
        return False
    return True


def test_a_kept_file_opens_and_survives_saving_again(kept, tmp_path):
    loaded = hgr.load(kept)
    assert type(loaded).__name__ == kept.stem.split("-")[0]
    hgr.save(loaded, tmp_path / "again.hgr")
    assert repr(hgr.load(tmp_path / "again.hgr")) == repr(loaded)


def test_a_kept_file_gives_the_answers_that_it_gave(kept, tmp_path):
    """The answers were worked out by the code that wrote the file."""
    answers = json.loads((kept.parent / "figures.json").read_text())[kept.stem]
    hgr.save(hgr.load(kept), tmp_path / "again.hgr")
    for path in kept, tmp_path / "again.hgr":
        np.testing.assert_allclose(use(hgr.load(path)), answers, atol=1e-5)


def test_the_first_files_keep_their_columns_and_counts():
    table, answers = hgr.example()[::40], json.loads((FOLDER / "answers.json").read_text())
    found = hgr.load(FOLDER / "RenyiSelector.hgr").transform(table).columns
    assert found == answers["RenyiSelector"]
    for name in "Classifier", "RenyiClassifier", "Selection":
        np.testing.assert_allclose(use(hgr.load(FOLDER / f"{name}.hgr")), answers[name], atol=1e-6)
    recounted = hgr.marginals(hgr.example(), hgr.load(FOLDER / "Schema.hgr"))
    np.testing.assert_array_equal(hgr.load(FOLDER / "Marginals.hgr").matrix, recounted.matrix)


def test_a_cut_file_is_refused_and_a_flipped_byte_never_crashes(kept, tmp_path):
    whole, random, path = kept.read_bytes(), np.random.default_rng(0), tmp_path / "damaged.hgr"
    for length in 0, 3, *random.integers(len(whole), size=10):
        path.write_bytes(whole[:length])
        with pytest.raises(hgr.InputError, match="damaged"):
            hgr.load(path)
    opened = 0
    for place in random.integers(len(whole), size=60):
        damaged = bytearray(whole)
        damaged[place] ^= int(random.integers(1, 256))
        path.write_bytes(damaged)
        opened += load_or_refuse(path)
    assert load_or_refuse(kept)
    assert opened < 40  # the checksums cover all but the archive's own bookkeeping


def test_a_tampered_state_is_refused_or_works(kept, tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "tampered.hgr"
    header, arrays = unpack(kept)
    spots, refused = list(places(header)), 0
    for _ in range(60):
        node, key = spots[random.integers(len(spots))]
        before, node[key] = node[key], STRANGE[random.integers(len(STRANGE))]
        refused += not load_or_refuse(pack(path, header, arrays))
        node[key] = before
    for name, array in list(arrays.items())[:12]:
        for wrong in array[:-1], array[None], array.astype(str), array * 0 - 9, array * 0 + 99:
            refused += not load_or_refuse(pack(path, header, arrays | {name: wrong}))
    assert 10 < refused < 60 + 5 * min(len(arrays), 12)


def test_a_newer_file_says_to_upgrade(tmp_path):
    header, arrays = unpack(FOLDER / "Classifier.hgr")
    with pytest.raises(hgr.InputError, match=r"version 99.*upgrade"):
        hgr.load(pack(tmp_path / "newer.hgr", header | {"version": 99}, arrays))


def test_a_pickle_inside_a_file_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    header, arrays = unpack(FOLDER / "Classifier.hgr")
    path = pack(tmp_path / "pickled.hgr", header, arrays | {"array0": np.array([Touch()])})
    with pytest.raises(hgr.InputError, match="damaged"):
        hgr.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, model = tmp_path / "model.hgr", hgr.load(FOLDER / "Classifier.hgr")
    path.write_bytes(b"old")

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        hgr.save(model, path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [
        ("model.hgr", b"old")
    ]
