"""Saving and loading the values of a graph."""

import os

import numpy as np
import pytest
from support import NATIVE, ROOT, param, regression, values_of

import downhill
from downhill.symbolic import random_stream, shared
from downhill.training.checkpoint import CheckpointFile


def model(fill):
    names = ["file", "w", "w", None, "layer/é", "w.npy", "document"]
    variables = [param(np.full((2, 3), fill + number), name) for number, name in enumerate(names)]
    variables.append(shared(np.int64(fill), name="count"))
    return variables, sum(each.sum() for each in variables) + random_stream(0).normal()


def test_values_return_in_a_new_graph_from_a_plain_archive(tmp_path):
    (first, loss), (second, other), path = model(10), model(50), tmp_path / "model.npz"
    downhill.save(path, loss)
    with np.load(path, allow_pickle=False) as archive:
        assert archive.files == ["file", "w", "w_1", "unnamed0", "layer/é", "w.npy", "document", "count"]
        np.testing.assert_array_equal(archive["w_1"], np.full((2, 3), 12.0))
    downhill.load(path, [other, second[0]])
    np.testing.assert_array_equal(values_of(second), values_of(first))
    assert os.listdir(tmp_path) == ["model.npz"]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"w": np.ones(3)}, r"lacks \['b'\]"),
        ({"w": np.ones(3), "b": 1, "c": 1}, r"graph has no \['c'\]"),
        ({"w": np.ones(3), "b": [1]}, r"'b' in the shape \(1,\)"),
        ({"w": np.ones(3), "b": "one"}, "'b' as <U3"),
        ({"w": np.ones(3), "b": {}}, "no .npz file of plain arrays"),
    ],
)
def test_a_mismatch_changes_nothing(tmp_path, arrays, cause):
    params, loss, _ = regression()
    np.savez(tmp_path / "other.npz", **arrays)
    with pytest.raises(ValueError, match=cause):
        downhill.load(tmp_path / "other.npz", loss)
    assert list(values_of(params)) == [0.1, -0.2, 0.3, 0]


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (params, loss, _), path = regression(), tmp_path / "model.npz"
    downhill.save(path, loss)
    params[1].set_value(5.0)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        downhill.save(path, loss)
    downhill.load(path, loss)
    assert (params[1].get_value(), os.listdir(tmp_path)) == (0, ["model.npz"])


def test_a_checkpoint_gives_its_best_parameters_and_not_its_last(tmp_path):
    (_, loss, data), (params, fresh, _), path = regression(), regression(), tmp_path / "run.npz"
    downhill.minimize(loss, data, algo="sgd", learning_rate=1.5, max_updates=12, checkpoint=path, **NATIVE)
    params[0].set_value(np.zeros(3))
    downhill.load(path, fresh)
    assert list(values_of(params)) == [0.1, -0.2, 0.3, 0]  # It diverged from its start.
    assert abs(CheckpointFile(path, True).read()["params"][0]).max() > 10


def test_a_checkpoint_of_some_parameters_says_which_it_lacks(tmp_path):
    (trained, loss, data), (params, fresh, _), path = regression(), regression(), tmp_path / "run.npz"
    downhill.minimize(loss, data, params=trained[1:], algo="irprop+", max_updates=11, checkpoint=path, **NATIVE)
    with pytest.warns(UserWarning, match=r"did not train \['w'\]"):
        downhill.load(path, fresh)
    assert params[1].get_value() == CheckpointFile(path, True).read()["best_params"][0] != 0


def test_a_checkpoint_of_another_model_is_refused():
    with pytest.raises(ValueError, match=r"lacks \['other'\]"):
        downhill.load(ROOT / "tests" / "checkpoints" / "version1-pole.npz", param(1, "other") ** 2)
