import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from helpers import ROOT

import tfq


def test_the_wheel_holds_the_package_alone():
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "source"], check=True, capture_output=True
    )
    (wheel,) = Path("source/dist").iterdir()
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {str(path.relative_to("source")) for path in Path("source/tfq").rglob("*") if path.is_file()}


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tfq", "--help"], capture_output=True, text=True
    )
    assert "train" in imports.stdout
    assert not [name for name in ("numpy", "tensorflow", "pydantic", "gymnasium") if name in imports.stderr]


def test_every_public_name_exists():
    assert all(getattr(tfq, name) for name in tfq.__all__)


def test_loading_tensorflow_leaves_garbage_collection_as_it_was():
    # The suite freezes what it has imported, so this process cannot tell.
    program = "import gc, tfq.nn.runtime.backend; print(gc.isenabled(), gc.get_freeze_count())"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "True 0\n"
