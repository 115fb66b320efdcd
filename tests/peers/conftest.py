import subprocess
from pathlib import Path

import pytest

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
