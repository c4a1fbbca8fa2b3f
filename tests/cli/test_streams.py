"""Output to a stream that is not UTF-8, as when it is redirected on Windows."""

import io
import sys

from hgr.cli.main import main


def test_letters_that_the_stream_lacks_are_spelt_out(tmp_path, monkeypatch):
    rows = "".join(f"{'ab'[i % 2]},{'xy'[i % 2]}\n" for i in range(60))
    (path := tmp_path / "table.csv").write_text("Łódź,y\n" + rows, encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    main(["scan", str(path), "--target", "y"])
    assert r"\u0141ód\u017a" in written.getvalue().decode("cp1252")
