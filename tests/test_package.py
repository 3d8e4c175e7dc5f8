import re
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from pathlib import Path

import pytest
from helpers import ROOT, TESTS, make_loop, run_loop

import tfq

PACKAGE = ROOT / "tfq"


def test_the_wheel_holds_the_package_alone():
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "source"], check=True, capture_output=True
    )
    (wheel,) = Path("source/dist").iterdir()
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {str(path.relative_to("source")) for path in Path("source/tfq").rglob("*") if path.is_file()}


@pytest.mark.quick
def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tfq", "--help"], capture_output=True, text=True
    )
    assert "train" in imports.stdout
    assert not [name for name in ("numpy", "tensorflow", "pydantic", "gymnasium") if name in imports.stderr]


@pytest.mark.quick
def test_every_public_name_exists():
    assert all(getattr(tfq, name) for name in tfq.__all__)


def test_loading_tensorflow_leaves_garbage_collection_as_it_was():
    # The suite freezes what it has imported, so this process cannot tell.
    program = "import gc, tfq.nn.backend; print(gc.isenabled(), gc.get_freeze_count())"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "True 0\n"


@pytest.mark.quick
def test_no_two_source_files_share_a_name_unless_they_play_the_same_part():
    places = defaultdict(list)
    for path in sorted(PACKAGE.rglob("*.py")):
        is_of_an_algorithm = path.parent.parent == PACKAGE / "algorithms" and path.name in ("learner.py", "settings.py")
        if path.name not in ("__init__.py", "limits.py") and not is_of_an_algorithm:
            places[path.name].append(str(path.relative_to(PACKAGE)))
    assert [paths for paths in places.values() if len(paths) > 1] == []


@pytest.mark.quick
def test_the_tests_mirror_the_package():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert {path.parent.name for path in TESTS.glob("*/test_*.py")} == packages


def test_the_docs_point_at_files_that_exist():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
        assert [link for link in links if not (page.parent / link).exists()] == [], page.name


def test_the_architecture_names_every_file_that_a_dqn_round_runs():
    named = set(re.findall(r"`((?!tools)[a-z]+/[a-z_/]+\.py)`", (ROOT / "docs/architecture.md").read_text()))
    assert [name for name in named if not (PACKAGE / name).exists()] == []
    loop, seen = make_loop("dqn", "CartPole-v1", xla=True, per_alpha=0.5), set()
    sys.setprofile(lambda frame, *_: seen.add(frame.f_code.co_filename))
    try:
        run_loop(loop, 24)
    finally:
        sys.setprofile(None)
    ours = {Path(name).relative_to(PACKAGE) for name in seen if Path(name).is_relative_to(PACKAGE)}
    assert Path("losses/returns.py") in ours
    assert {path.as_posix() for path in ours if path.parts[0] not in ("envs", "config", "core")} <= named
