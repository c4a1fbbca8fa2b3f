"""What results show in a notebook, and give to pandas."""

from html.parser import HTMLParser

import pandas as pd
import pytest

import hgr
from tests.pages.test_fork import results


class Cells(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.texts, self.tags = [], set()
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_every_result_shows_what_it_prints_and_converts():
    for name, result in results().items():
        if name in ("estimator", "common", "marginals", "schema"):
            continue
        shown, printed = Cells(result._repr_html_()).texts, repr(result)
        assert shown
        assert all(text[:30] in printed for text in shown), name
        frame, converted = result.to_frame(), result.to_pandas()
        assert ([*converted.columns], len(converted)) == (frame.columns, frame.height), name


def test_marginals_list_their_columns():
    texts = Cells(hgr.marginals(hgr.example())._repr_html_()).texts
    assert texts[texts.index("species") :][:4] == ["species", "categorical", "3", "0"]


def test_names_stay_text():
    table = hgr.example().rename({"species": "<img src=x>"})
    cells = Cells(
        hgr.dependence(table)._repr_html_() + hgr.select(table, "<img src=x>")._repr_html_()
    )
    assert "<img src=x>" in cells.texts
    assert "img" not in cells.tags


def test_pandas_rows_are_explained_on_their_own_index():
    table = pd.DataFrame(hgr.example().drop_nulls().to_dict(as_series=False))[::-3]
    X, y = table.drop(columns="body_mass_g"), table["body_mass_g"]
    for model in hgr.fit(X, y), hgr.RenyiRegressor().fit(X, y):
        parts = model.explain(X)
        assert parts.index.equals(X.index)
        assert parts["(intercept)"].nunique() == 1
        assert model.plot_explanation(X).axes
    selection = hgr.select(X, y)
    assert selection.explain(X).sum(axis=1).to_numpy() == pytest.approx(selection.predict(X))
