"""Which librealsense the capture program loads."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import FATHOM

pytestmark = pytest.mark.skipif(
    "FATHOM_REALSENSE" not in os.environ, reason="needs a build with the feature realsense"
)


@pytest.fixture
def real(tmp_path, monkeypatch):
    """The real library, taken off the loader's path. The folder `libraries` takes its place."""
    folders = map(Path, os.environ["LD_LIBRARY_PATH"].split(":"))
    folder = next(folder for folder in folders if (folder / "librealsense2.so.2.56").exists())
    for name in ["libraries", "bin", "lib/fathom"]:
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "libraries/libstdc++.so.6").symlink_to(folder / "libstdc++.so.6")
    shutil.copy(FATHOM.with_name("fathom-capture"), tmp_path / "bin")
    (tmp_path / "robot.toml").write_text("camera.capture_program = 'bin/fathom-capture'")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "libraries"))
    return folder / "librealsense2.so.2.56"


def library(fathom):
    findings = json.loads(fathom("doctor --json --config robot.toml"))["findings"]
    return next(finding["detail"] for finding in findings if finding["check"] == "library")


@pytest.mark.parametrize("name", ["libraries/librealsense2.so.2.61", "lib/fathom/librealsense2.so"])
def test_a_later_minor_or_a_bundled_copy_is_found(fathom, real, name):
    assert "is not installed; install librealsense 2.56" in library(fathom)
    Path(name).symlink_to(real)
    assert "librealsense sees" in library(fathom)


@pytest.mark.parametrize(("version", "words"), [(25501, "version 2.55"), (25700, "symbol: rs2_")])
def test_an_old_or_a_partial_library_is_named(fathom, real, version, words):
    Path("old.c").write_text(f"int rs2_get_api_version(void) {{ return {version}; }}")
    subprocess.run(["cc", "-shared", "-o", "libraries/librealsense2.so", "old.c"], check=True)
    assert words in fathom("run realsense --scene none --config robot.toml", 1)
