import subprocess
import sys
from pathlib import Path

import pytest

import hgr
from hgr.errors import MissingExtraError

SAVED = Path(__file__).parents[1] / "saved" / "v1" / "NeuralCommonFeatures.hgr"


def test_no_import_of_hgr_imports_torch():
    code = "from hgr import *; import sys; dir(nn); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "use", ["hgr.nn.h_score", "from hgr.nn import NeuralCommonFeatures", "hgr.load(SAVED)"]
)
def test_without_torch_the_error_gives_the_install_command(use, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for name in hgr.nn.__all__:
        monkeypatch.delitem(vars(hgr.nn), name, raising=False)
    with pytest.raises(MissingExtraError, match=r"pip install '\.\[nn\]'"):
        exec(use, {"hgr": hgr, "SAVED": SAVED})
