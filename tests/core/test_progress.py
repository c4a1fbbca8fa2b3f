import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hgr
from hgr.base import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def shown_on(stream, monkeypatch, job, patience=0.0):
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", patience)
    job()
    return stream.getvalue()


def count_to_five():
    assert list(progress.track(range(5), "Counting", 5)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("stream", [Terminal, Notebook])
def test_a_library_call_shows_long_work_and_leaves_no_trace(stream, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(200, 5))
    text = shown_on(stream(), monkeypatch, lambda: hgr.lasso_path(rows, rows[:, 0] + rows[:, 1]))
    assert "Solving the path" in text
    assert not text.rstrip("\r").rsplit("\r")[-1].strip()


def test_logs_short_work_and_other_threads_get_no_bar(monkeypatch):
    assert shown_on(io.StringIO(), monkeypatch, count_to_five) == ""
    assert shown_on(Terminal(), monkeypatch, count_to_five, patience=60) == ""
    with ThreadPoolExecutor(1) as pool:
        assert shown_on(Terminal(), monkeypatch, lambda: pool.submit(count_to_five).result()) == ""
    with progress.show_progress(False):
        assert shown_on(Terminal(), monkeypatch, count_to_five) == ""
    assert "20%" in shown_on(Terminal(), monkeypatch, count_to_five)
