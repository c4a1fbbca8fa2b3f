import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is not part of the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("HGR_DATA", default))
    if not folder.is_dir():
        pytest.skip("needs the public data sets: set HGR_DATA to their folder")
    return folder


@pytest.fixture
def flipped():
    """A fair bit and its copy, flipped with a given probability."""
    return lambda a: np.array([[1 - a, a], [a, 1 - a]]) / 2


@pytest.fixture
def information():
    """The mutual information between the rows and the columns of a table, written out plainly."""

    def of(table):
        table = table / table.sum()
        expected = np.outer(table.sum(axis=1), table.sum(axis=0))
        return float((table[table > 0] * np.log(table[table > 0] / expected[table > 0])).sum())

    return of


@pytest.fixture
def survey():
    """Columns of labels that follow two hidden traits."""

    def make(n=600, sizes=(3, 4, 5, 4), seed=0):
        random = np.random.default_rng(seed)
        traits = random.normal(size=(n, 2))
        columns = {}
        for j, size in enumerate(sizes):
            liking = traits @ random.normal(size=(2, size)) + random.gumbel(size=(n, size))
            columns[f"q{j}"] = np.array(list("abcdefghijkl"))[liking.argmax(axis=1)]
        return pl.DataFrame(columns)

    return make


@pytest.fixture
def stacked_cdm():
    """B from a dense matrix of indicators, and the column that each of its rows belongs to."""

    def of(frame):
        parts = [column.to_frame().to_dummies().to_numpy().astype(float) for column in frame]
        indicators = np.hstack(parts)
        white = (indicators - indicators.mean(axis=0)) / np.sqrt(indicators.mean(axis=0))
        owner = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        return white.T @ white / len(frame), owner

    return of
