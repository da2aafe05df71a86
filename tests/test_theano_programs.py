"""Whole programs in the styles of Theano's tutorials, theanets and Lasagne, under ``downhill run``."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = ["autoencoder", "batch_norm", "convolutional", "embedding", "lstm", "mlp", "recurrent", "signals"]
INTERPRETED = dict.fromkeys(["AESARA_FLAGS", "PYTENSOR_FLAGS"], "cxx=,mode=FAST_COMPILE")


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    script = Path(__file__).with_name("theano_programs") / f"{name}.py"
    command = [sys.executable, "-m", "downhill", "run", script, "--help", "3"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | INTERPRETED)
    assert result.returncode == 0, result.stderr
    assert "engine: native" in result.stdout
