"""Whole programs in the styles of Theano's tutorials, theanets, Lasagne and Keras, under ``downhill run``."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = ["autoencoder", "batch_norm", "convolutional", "embedding", "lstm", "mlp", "recurrent", "signals"]
INTERPRETED = dict.fromkeys(["AESARA_FLAGS", "PYTENSOR_FLAGS"], "cxx=,mode=FAST_COMPILE")


def run(name, **variables):
    script = Path(__file__).with_name("theano_programs") / f"{name}.py"
    command = [sys.executable, "-m", "downhill", "run", script, "--help", "3"]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | INTERPRETED | variables
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    assert "engine: native" in run(name)


def test_keras_has_theanos_losses(tmp_path):
    run("keras_models", KERAS_HOME=str(tmp_path))
