import subprocess
from pathlib import Path

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

FATHOM = Path(__file__).parents[2] / "target/release/fathom"


@pytest.fixture
def fathom(tmp_path, monkeypatch):
    """Runs the built command in a fresh folder, and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        done = subprocess.run(
            [FATHOM, *line.split()], capture_output=True, text=True, check=False, timeout=900
        )
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout

    return run


@pytest.fixture
def simulated(fathom):
    """Colour as BGR, depth in millimetres, and the pinhole. They are in sim.mcap too."""
    fathom("record sim --frames 1 -o sim.mcap")
    with AnyReader([Path("sim.mcap")]) as reader:
        by_topic = {c.topic: reader.deserialize(raw, c.msgtype) for c, _, raw in reader.messages()}
    rgb = by_topic["/camera/color/image_raw"].data.reshape(480, 640, 3)
    depth = by_topic["/camera/aligned_depth_to_color/image_raw"].data.view(np.uint16)
    pinhole = by_topic["/camera/color/camera_info"].k[[0, 4, 2, 5]]
    return rgb[..., ::-1], depth.reshape(480, 640), list(pinhole)
