"""A damaged export never loads."""

import hashlib
import shutil
from pathlib import Path

import pytest
from helpers import cli, small

import tfq
from tfq.policies.checksums import CHECKSUMS
from tfq.policies.export_folder import FORMATS
from tfq.policies.metadata import FILE, WARMUP_REQUESTS

PORTABLE = ["onnx", "litert", "c"]


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    run = tfq.train("dqn", "CartPole-v1", out=folder / "run", **small("dqn", net_arch=[64, 64], steps=24))
    return {"savedmodel": run.export_dir / "1"} | {
        format: tfq.export(run, folder / format, format=format) for format in PORTABLE
    }


def zero(path, start, count):
    content = bytearray(path.read_bytes())
    content[start : start + count] = bytes(len(content[start : start + count]))
    path.write_bytes(content)


@pytest.mark.parametrize("format", PORTABLE)
def test_a_bare_file_is_refused_wherever_it_is_damaged(versions, format):
    sound = versions[format] / FORMATS[format].file
    file = Path(shutil.copy(sound, "."))
    for header in FORMATS[format].headers:
        shutil.copy(sound.with_name(header), ".")
    tfq.load(file).close()
    content = sound.read_bytes()
    checksum = content.index(b"tfq-sha256:")
    for start in range(0, len(content), 1024):
        file.write_bytes(content)
        zero(file, start, 4096)
        with pytest.raises(tfq.RunError, match=r"damaged|does not load|holds no description"):
            tfq.load(file)
    for damaged in (content[:-1], content + b"\0", content.replace(b'"format": 4', b'"format": 3')):
        file.write_bytes(damaged)
        with pytest.raises(tfq.RunError, match=r"damaged|does not load"):
            tfq.load(file)
    file.write_bytes(content)
    zero(file, checksum, 75)
    with pytest.raises(tfq.RunError, match="its checksum is missing"):
        tfq.load(file)


@pytest.mark.parametrize("format", FORMATS)
def test_a_folder_is_refused_by_the_name_of_its_damaged_file(versions, format):
    sums = dict(line.split("  ")[::-1] for line in (versions[format] / CHECKSUMS).read_text().splitlines())
    weights = {"variables/variables.index", "variables/variables.data-00000-of-00001"}
    assert sums.keys() == {FORMATS[format].file, *FORMATS[format].headers, FILE} | (
        weights if format == "savedmodel" else set()
    )
    for name, digest in sums.items():
        shutil.copytree(versions[format], "base/1", dirs_exist_ok=True)
        content = Path("base/1", name).read_bytes()
        assert hashlib.sha256(content).hexdigest() == digest
        if name == FILE:
            Path("base/1", name).write_bytes(content.replace(b'"state_size": 0', b'"state_size": 8'))
        else:
            zero(Path("base/1", name), len(content) // 2, 4096)
        with pytest.raises(tfq.RunError, match=f"{name} does not match its checksum"):
            tfq.load("base")


def test_a_saved_model_needs_its_checksums_and_not_its_own_warm_up(versions):
    shutil.copytree(versions["savedmodel"], "1")
    Path("1", WARMUP_REQUESTS).write_bytes(b"")
    tfq.load("1").close()
    Path("1", CHECKSUMS).write_bytes(b"")
    with pytest.raises(tfq.RunError, match="damaged"):
        tfq.load("1")
    Path("1", CHECKSUMS).unlink()
    with pytest.raises(tfq.RunError, match="its checksum is missing"):
        tfq.load("1")


def test_tf_serving_is_not_started_on_a_damaged_version(versions, monkeypatch):
    shutil.copytree(versions["savedmodel"], "base/1")
    zero(Path("base/1/saved_model.pb"), 20_000, 64)
    monkeypatch.setattr(shutil, "which", lambda program: program)
    monkeypatch.setattr("os.execv", lambda *_: pytest.fail("It was started."))
    result = cli("serve", "base", "--tf-serving")
    assert (result.exit_code, "saved_model.pb does not match its checksum" in result.stderr) == (1, True)


def test_a_file_may_lie_alone_in_its_folder(versions):
    Path("base/1").mkdir(parents=True)
    file = Path(shutil.copy(versions["onnx"] / "policy.onnx", "base/1"))
    tfq.load("base").close()
    zero(file, file.stat().st_size // 2, 4096)
    with pytest.raises(tfq.RunError, match="does not match its checksum"):
        tfq.load("base")
