import numpy as np
import pytest

import hgr


def test_models_read_their_files_on_the_cluster(client, tmp_path):
    table = hgr.example().select("species", "island", "sex", "year")
    for number, part in enumerate(table.iter_slices(120)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    assert hgr.select(tmp_path, "species", client=client).features == ["island"]
    bound = hgr.minimum_correlation(tmp_path, "species", client=client).lower_bound
    assert bound == pytest.approx(hgr.minimum_correlation(table, "species").lower_bound)
    model = hgr.RenyiClassifier().fit(tmp_path, "species", client=client)
    expected = hgr.fit_classifier(table, "species").predict_proba(table)
    np.testing.assert_allclose(model.predict_proba(table), expected)
