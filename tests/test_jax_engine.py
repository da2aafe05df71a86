"""The JAX engine against the native one: data in every form, state on the device, and failures."""

import copy

import numpy as np
import pytest
import scipy.sparse
from resumable import state_of, train
from support import JAX, NATIVE, bowl, only_pytensor, param, regression, run_epochs, run_python, values_of
from test_algorithms import ALL, trained

import downhill
from downhill.symbolic import NAME, conv2d, function, random_stream, scan, shared, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

if NAME == "pytensor":
    import jax

    from downhill.engines.jax import devices, epochs, feeding, out_of_core

pytestmark = only_pytensor
ON_GPU = JAX["device"] != "cpu"


class Stored:
    """An array that is only read by slices, as one in a file is."""

    def __init__(self, array):
        self.shape, self.dtype, self._array = array.shape, array.dtype, array

    def __getitem__(self, index):
        return self._array[index]


def assert_as_native(run):
    np.testing.assert_allclose(np.hstack(run(JAX)), np.hstack(run(NATIVE)), rtol=1e-9, atol=1e-13)


def fitted(engine, wrap=lambda data: data, **options):
    params, loss, data = regression(rows=53)
    optimizer = downhill.build("adam", loss, monitor_gradients=True)
    options = {"learning_rate": 0.1, "batch_size": 8, "max_updates": 40, "validate_every": 15, "rng": 0, **options}
    optimizer.minimize(wrap(data), **options, **engine)
    assert optimizer.engine == engine["engine"]
    history = optimizer.history
    return [values_of(params), *history.train.values(), *history.valid.values(), *optimizer.batch_monitors.values()]


@pytest.mark.parametrize("algo", ALL)
def test_float32_run_of_each_algorithm(algo):
    ours, native = (trained(algo, engine, "float32", learning_rate=0.01) for engine in (JAX, NATIVE))
    assert [(each.get_value().dtype, each.get_value().shape) for each in ours] == [("f4", (3,)), ("f4", ())]
    np.testing.assert_allclose(values_of(ours), values_of(native), rtol=1e-4)


@pytest.mark.parametrize("shuffle_rows", [None, False, True])
@pytest.mark.parametrize("place", ["device", "host", "file"])
def test_data_wherever_it_lies(place, shuffle_rows, monkeypatch):
    monkeypatch.setattr(feeding, "BLOCK_BYTES", 1000)
    if place == "host":
        monkeypatch.setattr(devices, "free_bytes", lambda device: 100)
    wrap = (lambda data: [*map(Stored, data)]) if place == "file" else list
    assert_as_native(lambda engine: fitted(engine, wrap, shuffle_rows=shuffle_rows))


def test_unrolled_loop_and_more_updates_than_a_call_holds(monkeypatch):
    monkeypatch.setattr(devices, "CPU", devices.Tuning(10**4, 10**4, 4, {}))
    monkeypatch.setattr(epochs, "_REPORT_ENTRIES", 0)
    assert_as_native(lambda engine: fitted(engine, lambda data: [each[:52] for each in data], weight_decay=0.1))


def test_sparse_rows_and_time_first():
    rng = np.random.default_rng(0)
    matrix, sequences = scipy.sparse.random(9, 23, 0.3, "csc", random_state=0), rng.normal(size=(4, 23, 9))

    def run(engine):
        x, s, w = module("sparse").csc_matrix(dtype="float64"), T.dtensor3(), param(np.ones((9, 1)))
        loss = ((module("sparse").dot(x.T, w) - (s[1:] * s[:-1]).sum(0) @ w - 1) ** 2).mean()
        data = downhill.Dataset([matrix, sequences], batch_size=5, axis=1, rng=0)
        downhill.minimize(loss, data, algo="sgd", learning_rate=0.01, max_updates=3, **engine)
        return [values_of([w])]

    assert_as_native(run)


@pytest.fixture
def transfers(monkeypatch):
    """The shapes of what is sent to the device, and the number of compiled calls."""
    sent, calls, put, plan = [], [], jax.device_put, epochs.make_plan
    monkeypatch.setattr(jax, "device_put", lambda x, *args, **more: sent.append(np.shape(x)) or put(x, *args, **more))
    monkeypatch.setattr(epochs, "make_plan", lambda starts, *args: calls.append(len(starts)) or plan(starts, *args))
    return sent, calls


def test_data_and_state_are_sent_once(transfers):
    _, loss, data = regression(rows=53)
    run_epochs(downhill.Adam(loss), 1, data, batch_size=8, **JAX)
    first = sorted(transfers[0])
    transfers[0].clear()
    run_epochs(downhill.Adam(loss), 30, data, batch_size=8, **JAX)
    assert sorted(transfers[0]) == first
    assert first.count((53, 3)) == 1
    assert 7 in transfers[1]  # A whole epoch, with its short batch.


def test_user_code_sees_and_changes_arrays():
    def run(engine):
        (w, b), loss, (x, y) = regression()
        targets, scale = shared(y), shared(np.ones(3))
        halve = function([], w.sum(), updates={w: w / 2}, mode="FAST_COMPILE")
        seen = []

        def meddle(optimizer):
            seen.append(halve())
            for variable in (b, targets, scale):
                value = variable.get_value(borrow=True)
                value += 0.1
                variable.set_value(value, borrow=True)

        options = {"params": [w, b], "max_updates": 4, "learning_rate": 0.1, "callback": meddle, "rng": 0}
        downhill.minimize(loss + scale @ w, [x, targets], algo="adam", **options, **engine)
        assert type(w.get_value(borrow=True)) is np.ndarray
        return [seen, values_of([w, b])]

    assert_as_native(run)


def test_state_left_on_the_device_reads_as_arrays():
    w, loss = bowl()
    optimizer = downhill.SGD(loss)
    optimizer.minimize(max_updates=1, learning_rate=0.1, momentum=0.5, **JAX)
    (velocity,) = optimizer._model.optimizer_state
    assert velocity.get_value().tolist() == copy.deepcopy(velocity).get_value().tolist() == [-1, -1]
    assert optimizer._best_params[0].tolist() == w.get_value().tolist() == [4, 4]
    assert "stablehlo.while" in optimizer.explain()


@pytest.mark.parametrize("bad", ["gradient", "loss", "index"])
def test_failure_late_in_a_call_keeps_the_updates_before_it(bad):
    x, i, w = T.dvector("x"), T.lvector("i"), param([0, 0], "w")
    average = param(0)
    loss = w[i[0]] + T.sqrt(x[0] + 0 * w[1] + (w[1] - module("gradient").disconnected_grad(w[1])))
    optimizer = downhill.RProp(loss, updates={average: average + 1})
    xs, indices = np.ones(300), np.zeros(300, "int64")
    xs[211], indices[211] = {"gradient": (0, 0), "loss": (-1, 0), "index": (1, 2)}[bad]
    model = optimizer._start(lambda: None, None, 0, {"learning_rate": 1, "rprop_increase": 1, **JAX}).model
    values = np.zeros((300, 2))
    batches = downhill.data.batches.Batches([xs, indices], 1, 300, np.arange(300), 1, source="fixed")
    done, error = model.trainer.run(batches, values)
    assert (w.get_value().tolist(), average.get_value()) == ([-211, -211], 211)
    assert values[:211, 0].tolist() == [1 - update for update in range(211)]
    expected = {"gradient": (212, -1, type(None)), "loss": (212, 0, type(None)), "index": (211, 1, IndexError)}
    assert (done, values[done - 1, 1], type(error)) == expected[bad]


def test_checkpoint_moves_between_engines(tmp_path):
    saving = {"checkpoint": tmp_path / "run.npz", "resume": True}
    for epochs_so_far, engine in [(4, JAX), (8, NATIVE), (12, JAX)]:
        moved = train("adam", epochs_so_far, **saving, **engine)
    np.testing.assert_allclose(np.hstack(state_of(moved)), np.hstack(state_of(train("adam", 12, **NATIVE))), rtol=1e-9)


def test_other_distributions_and_draws_in_a_scan():
    stream, w = random_stream(0), param(0)
    walk, updates = scan(lambda last: last + stream.normal(), None, T.zeros((), "float64"), n_steps=4)
    monitors = {"counts": stream.poisson(3, size=(5,)).mean(), "walk": walk[-1] ** 2}
    (means,) = run_epochs(downhill.SGD(w, monitors=monitors, updates=updates), 1, train_batches=4000, **JAX)
    assert (means["counts"], means["walk"]) == (pytest.approx(3, abs=0.06), pytest.approx(4, abs=0.4))


SPLITTABLE = {
    "labels": lambda x, i, w: -T.log(softmax(x @ w)[T.arange(i.shape[0]), i]).mean() + (w**2).sum(),
    "statistics": lambda x, i, w: T.sqrt((T.tanh((x @ w - (x @ w).mean(0)) / x.std(0)) ** 2).mean()) + (x @ w).max(),
    "columns": lambda x, i, w: (T.concatenate([T.cumsum(x @ w, axis=1)[:, ::-2], (x @ w)[:, [0, 0]]], 1) ** 2).mean(),
    "table": lambda x, i, w: ((w[i] * x).sum(1) ** 2).mean() + w[0, 0] ** 2,
    "dropout": lambda x, i, w: (((x * (random_stream(0).uniform(size=x.shape) < 0.5)) @ w) ** 2).mean() + i.mean(),
}


def split_run(make, engine, wrap=np.asarray):
    rng = np.random.default_rng(0)
    data = [wrap(rng.normal(size=(331, 3))), wrap(rng.integers(3, size=331))]
    x, i, w = T.dmatrix(), T.lvector(), param(rng.normal(size=(3, 3)))
    optimizer = downhill.SGD(make(x, i, w), inputs=[x, i])
    losses = [each["loss"] for each in run_epochs(optimizer, 3, data, batch_size=0, learning_rate=0.1, **engine)]
    assert optimizer.engine != "jax" or "over 3 blocks of rows" in optimizer.explain()
    return [losses, values_of([w])]


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda device: 5000)
    monkeypatch.setattr(out_of_core, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(downhill.engines, "WHOLE_READ_BYTES", 0)
    monkeypatch.setattr(downhill.data.feeds, "BLOCK_BYTES", 0)


@pytest.mark.parametrize("name", SPLITTABLE)
def test_full_batch_that_does_not_fit_is_split(name, little_memory):
    assert_as_native(lambda engine: split_run(SPLITTABLE[name], engine))


def test_stored_full_batch_is_split(little_memory):
    assert_as_native(lambda engine: split_run(SPLITTABLE["labels"], engine, Stored))

    def images(x, i, w):
        return (conv2d(x[:, None, None], w[:, None, None]) ** 2).mean()

    def same(x, i, w):
        return ((x[:, ::-1] @ w.T) ** 2).mean()

    np.testing.assert_allclose(*(np.hstack(split_run(*each)) for each in [(images, JAX, Stored), (same, NATIVE)]))


@pytest.mark.parametrize(
    "relate",
    [
        lambda z: z[1:] - z[:-1],
        lambda z: z * z[::-1],
        lambda z: T.cumsum(z, axis=0),
        lambda z: z * z[0],
        lambda z: T.inc_subtensor(z[0], 1),
        lambda z: T.inc_subtensor(z[[0, 5]], 1),
        lambda z: z * module("gradient").disconnected_grad(T.linalg.qr(z, mode="economic")[0]),
        lambda z: conv2d(z[None, None], np.ones((1, 1, 3, 1)), border_mode="half"),
        lambda z: z @ z.T,
        lambda z: z.flatten() * z.T.flatten(),
        lambda z: z * z[(z[:, 0] > 0).astype("int64")],
        lambda z: z * np.ones((331, 3)),
        lambda z: scan(lambda row, last: row + last / 2, z, T.zeros(3, "float64"))[0],
    ],
)
def test_rows_that_need_each_other_are_not_split(relate, little_memory):
    with pytest.raises(ValueError, match="cannot be done exactly"):
        split_run(lambda x, i, w: (relate(x @ w) ** 2).mean(), JAX, Stored)


def test_float32_products_keep_their_digits_unless_asked():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 256, 256)).astype("float32")

    def error(**options):
        x, w = T.fmatrix(), param(np.zeros((256, 256)), dtype="float32")
        run_epochs(downhill.SGD((x @ w * b).sum()), 1, a, batch_size=0, learning_rate=1, **options, **JAX)
        return abs(w.get_value() + a.T.astype("float64") @ b).max()

    assert error() < 1e-4
    assert error(precision="tensorfloat32") > 1e-3 or not ON_GPU


def test_settings_of_jax_are_left_alone():
    source = f"""
        import jax, numpy as np, downhill
        from downhill.symbolic import function, shared
        jax.config.update("jax_numpy_rank_promotion", "raise")
        before, w = dict(jax.config.values), shared(np.array([1 + 2.0**-40]))
        downhill.minimize((w * w).sum(), algo="sgd", learning_rate=0.25, max_updates=1, **{JAX})
        assert w.get_value()[0] == 0.5 + 2.0**-41
        assert {{name: jax.config.values[name] for name in before}} == before
        assert function([], 2 * w, mode="JAX")().dtype == "float64"  # PyTensor's own set-up still takes place.
    """
    run_python(source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "device must be"),
        ({"device": "gpu", "engine": "native"}, "CPU alone"),
        ({"engine": "jax", "precision": "float16"}, "precision must be"),
        ({"device": "gpu:99"}, "does not exist" if ON_GPU else "sees no GPU|does not exist"),
    ],
)
def test_bad_choice_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        downhill.minimize(bowl()[1], **options)
