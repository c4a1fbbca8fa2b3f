import subprocess
import sys
from pathlib import Path

import pytest

SAVED = Path(__file__).parents[1] / "saved" / "v1" / "NeuralCommonFeatures.hgr"


def test_no_import_of_hgr_imports_torch():
    code = "from hgr import *; import sys; dir(nn); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "use", ["hgr.nn.h_score", "from hgr.nn import NeuralCommonFeatures", "hgr.load(sys.argv[1])"]
)
def test_without_torch_the_error_gives_the_install_command(use):
    code = f"import sys, hgr; sys.modules['torch'] = None; {use}"
    done = subprocess.run([sys.executable, "-c", code, SAVED], capture_output=True, text=True)
    assert "pip install '.[nn]'" in done.stderr.splitlines()[-1]
