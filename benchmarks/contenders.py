"""Trains workloads with one contender. ``run.py`` starts it in that contender's environment.

Each line of input is a JSON request, and each line of output the answer. A contender is a function from a
workload to ``train(epochs, in_order)``, which starts from the initial parameters and returns the seconds taken
and the loss on the first batch afterwards.
"""

import json
import sys
from contextlib import nullcontext
from time import perf_counter
from types import SimpleNamespace

import image_layers
import matrix_layers
import numpy as np
import order_models
import table_models
import transformer_models
import workloads
from loop_models import last_of_lstm

# downhill's defaults, in the peers' terms.
BETA1, BETA2, RHO, EPSILON = 2 ** (-1 / 7), 2 ** (-1 / 69), 2 ** (-1 / 14), 1e-8


def batches_of(work):
    if not work.batch:
        return [work.data]
    return [[each[i : i + work.batch] for each in work.data] for i in range(0, work.data[0].shape[0], work.batch)]


def symbolic_model(work, static_shapes=False):
    from downhill import symbolic
    from downhill.symbolic import tensor as T

    def trace(step, sequence, starts):
        return symbolic.scan(step, sequence, starts, return_list=True)[0]

    def recur(step, x, starts):
        return [each[-1] for each in trace(step, x.swapaxes(0, 1), starts)]

    xp = SimpleNamespace(
        **{name: getattr(T, name) for name in "erf exp gammaln log mean sigmoid softplus sqrt sum tanh".split()},
        **image_layers.of_downhill(),
        **matrix_layers.of_downhill(),
        **order_models.of_downhill(),
        **table_models.of_downhill(),
        **transformer_models.of_downhill(),
        lstm=lambda x, params: last_of_lstm(xp, x, params),
        recur=recur,
        trace=trace,
        zeros=T.zeros,
        bmm=T.batched_dot if symbolic.NAME == "aesara" else T.matmul,
        log_softmax=symbolic.log_softmax,
        logsumexp=lambda x, axis: T.log(T.exp(x).sum(axis)),
        pick=lambda x, labels: x[T.arange(labels.shape[0]), labels],
        project=T.dot,
        relu=lambda x: T.maximum(x, 0),
        swap=lambda x: x.swapaxes(1, 2),
    )
    params = [symbolic.shared(each, shape=each.shape if static_shapes else None) for each in map(np.array, work.params)]
    inputs = [
        T.TensorType(each.dtype.name, (None,) * each.ndim)()
        if isinstance(each, np.ndarray)
        else symbolic.library.module("sparse").csr_matrix(dtype=each.dtype.name)
        for each in work.data
    ]

    def reset():
        for param, value in zip(params, work.params):
            param.set_value(np.array(value))

    return work.loss(xp, params, *inputs), params, inputs, reset


def with_downhill(work, through_iterate=False, **choice):
    import downhill

    work = work.for_downhill()
    loss, params, inputs, reset = symbolic_model(work)
    options = {"validate_every": 10**9, "verbose": 0, **work.options, **choice}
    checker = downhill.build(work.algo, loss, params, inputs)

    def train(epochs, in_order):
        reset()
        started = perf_counter()
        if in_order:
            for epoch, _ in enumerate(checker.iterate(batches_of(work), **options), 1):
                if epoch == epochs:
                    break
        elif through_iterate:
            optimizer = downhill.build(work.algo, loss, params, inputs)
            data = downhill.Dataset(work.data, batch_size=work.batch) if work.data else None
            for _ in optimizer.iterate(data, max_updates=epochs, **options):
                pass
        else:
            downhill.minimize(
                loss, work.data, None, params, inputs, work.algo, batch_size=work.batch, max_updates=epochs, **options
            )
        seconds = perf_counter() - started
        if checker._model is None:  # So that it evaluates on the same engine.
            checker.minimize(batches_of(work)[:1], max_updates=0, **options)
        assert checker.engine in (None, choice.get("engine", "native"))
        return seconds, checker.f_eval(*batches_of(work)[0])[0]

    return train


def looping(work, step, reset, wait=lambda: None):
    batches = batches_of(work)

    def train(epochs, in_order):
        reset()
        wait()
        started = perf_counter()
        for _ in range(epochs):
            for batch in batches:
                step(*batch)
        wait()
        return perf_counter() - started, float(step(*batches[0]))

    return train


def with_function(work):
    import downhill
    from downhill.symbolic.library import function, module
    from downhill.symbolic.rewrite.library_rewrites import FRAGILE_REWRITES

    loss, params, inputs, reset = symbolic_model(work)
    updates = downhill.build(work.algo, loss, params, inputs).get_updates(**work.options)
    mode = module("compile.mode").get_mode(None).excluding(*FRAGILE_REWRITES)
    return looping(work, function(inputs, loss, updates=updates, mode=mode), reset)


def with_pytensor_ml(work):
    import pytensor
    from pytensor_ml import optim

    pytensor.config.floatX = work.params[0].dtype.name  # Its rules make their constants in this type.
    loss, params, inputs, reset = symbolic_model(work, static_shapes=True)
    rate, momentum = work.options.get("learning_rate", 1e-4), work.options.get("momentum", 0)
    rule = {
        "adadelta": lambda: optim.adadelta(1.0, RHO, EPSILON),
        "adagrad": lambda: optim.adagrad(rate, EPSILON),
        "adam": lambda: optim.adam(rate, BETA1, BETA2),
        "adamax": lambda: optim.adamax(rate, BETA1, BETA2),
        "adamw": lambda: optim.adamw(rate, 0.01, BETA1, BETA2),
        "irprop-": lambda: optim.rprop(rate),
        "nag": lambda: optim.sgd(rate, momentum, nesterov=True),
        "rmsprop": lambda: optim.rmsprop(rate, RHO, centered=True),
        "sgd": lambda: optim.sgd(rate, momentum),
    }[work.algo]()
    for number, param in enumerate(params):
        param.name = f"p{number}"
    return looping(work, optim.compile_train(loss, rule, parameters=params, inputs=inputs), reset)


def with_jax(work, scan, unroll=1):
    import jax
    import jax.numpy as jnp
    import optax

    jax.config.update("jax_enable_x64", work.params[0].dtype == "float64")
    jax.config.update("jax_default_matmul_precision", "highest")

    def recur(step, x, starts):
        return jax.lax.scan(
            lambda states, item: ([*step(item, *states)], None), starts, x.swapaxes(0, 1), unroll=unroll
        )[0]

    def trace(step, sequence, starts):
        return jax.lax.scan(lambda states, item: ([*step(item, *states)],) * 2, starts, sequence, unroll=unroll)[1]

    xp = SimpleNamespace(
        **{name: getattr(jnp, name) for name in "exp log mean sqrt sum tanh".split()},
        **{name: getattr(jax.nn, name) for name in "log_softmax logsumexp relu sigmoid softplus".split()},
        **image_layers.of_jax(),
        **matrix_layers.of_jax(),
        **order_models.of_peer(jnp, jnp.sort, jnp.take_along_axis),
        **table_models.by_indexing(),
        **transformer_models.of_jax(),
        lstm=lambda x, params: last_of_lstm(xp, x, params),
        recur=recur,
        trace=trace,
        zeros=jnp.zeros,
        bmm=jnp.matmul,
        erf=jax.lax.erf,
        gammaln=jax.lax.lgamma,
        pick=lambda x, labels: jnp.take_along_axis(x, labels[:, None], 1),
        project=jnp.matmul,
        swap=lambda x: x.swapaxes(1, 2),
    )
    rate, momentum = work.options.get("learning_rate", 1e-4), work.options.get("momentum", 0)
    rule = {
        "adadelta": lambda: optax.adadelta(1.0, RHO, EPSILON),
        "adagrad": lambda: optax.adagrad(rate, 0.0, EPSILON),
        "adam": lambda: optax.adam(rate, BETA1, BETA2),
        "adamax": lambda: optax.adamax(rate, BETA1, BETA2),
        "adamw": lambda: optax.adamw(rate, BETA1, BETA2, weight_decay=0.01),
        "irprop-": lambda: optax.rprop(rate),
        "nag": lambda: optax.sgd(rate, momentum, nesterov=True),
        "rmsprop": lambda: optax.rmsprop(rate, RHO, centered=True),
        "sgd": lambda: optax.sgd(rate, momentum),
    }[work.algo]()

    def update(carry, batch):
        params, state = carry
        loss, gradients = jax.value_and_grad(lambda params: work.loss(xp, params, *batch))(params)
        changes, state = rule.update(gradients, state, params)
        return (optax.apply_updates(params, changes), state), loss

    def epochs_at_once(carry, data, epochs):
        def epoch(_, both):
            carry, losses = jax.lax.scan(update, both[0], data) if work.batch else update(both[0], data)
            return carry, losses.mean()

        return jax.lax.fori_loop(0, epochs, epoch, (carry, jnp.zeros((), carry[0][0].dtype)))

    step, many = jax.jit(update, donate_argnums=0), jax.jit(epochs_at_once, donate_argnums=0)
    batches = jax.device_put(batches_of(work))
    stacked = jax.device_put([np.stack(each) for each in zip(*batches_of(work))] if work.batch else work.data)

    def train(epochs, in_order):
        params = [jnp.array(each) for each in work.params]
        carry = jax.block_until_ready((params, jax.tree.map(jnp.array, rule.init(params))))
        started = perf_counter()
        if scan:
            carry, _ = many(carry, stacked, epochs)
        else:
            for _ in range(epochs):
                for batch in batches:
                    carry, _ = step(carry, batch)
        jax.block_until_ready(carry)
        return perf_counter() - started, float(step(carry, batches[0])[1])

    return train


def with_torch(work, device="cpu", compiles=False, channels_last=False, autocast=False):
    import torch

    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True

    def recur(step, x, states):
        for item in x.unbind(1):
            states = step(item, *states)
        return states

    def trace(step, sequence, states):
        after = [states := step(item, *states) for item in sequence.unbind(0)]
        return [torch.stack(each) for each in zip(*after)]

    def placed(x):
        layouts = {4: torch.channels_last, 5: torch.channels_last_3d} if channels_last else {}
        return x.to(device, memory_format=layouts.get(x.ndim, torch.preserve_format))

    def fused_lstm(x, params):
        start = x.new_zeros(1, len(x), params[1].shape[1])
        return torch.lstm(x, (start, start), params, True, 1, 0.0, True, False, True)[1][0]

    xp = SimpleNamespace(
        **{name: getattr(torch, name) for name in "bmm erf exp log logsumexp mean relu sigmoid sqrt sum tanh".split()},
        **image_layers.of_torch(),
        **matrix_layers.of_torch(),
        **order_models.of_peer(torch, lambda x, axis: x.sort(axis).values, torch.take_along_dim),
        **table_models.of_torch(),
        **transformer_models.of_torch(),
        lstm=fused_lstm,
        recur=recur,
        trace=trace,
        zeros=lambda shape, dtype: torch.zeros(shape, dtype=dtype, device=device),
        gammaln=torch.lgamma,
        log_softmax=lambda x: torch.log_softmax(x, -1),
        pick=lambda x, labels: x.gather(1, labels[:, None]),
        project=torch.matmul,
        softplus=torch.nn.functional.softplus,
        swap=lambda x: x.transpose(1, 2),
    )
    rate, momentum = work.options.get("learning_rate", 1e-4), work.options.get("momentum", 0)
    kind, settings = {
        "adadelta": ("Adadelta", {"lr": 1.0, "rho": RHO, "eps": EPSILON}),
        "adagrad": ("Adagrad", {"eps": 0, "initial_accumulator_value": EPSILON}),
        "adam": ("Adam", {"betas": (BETA1, BETA2)}),
        "adamax": ("Adamax", {"betas": (BETA1, BETA2)}),
        "adamw": ("AdamW", {"betas": (BETA1, BETA2)}),
        "irprop-": ("Rprop", {}),
        "nag": ("SGD", {"momentum": momentum, "nesterov": True}),
        "rmsprop": ("RMSprop", {"alpha": RHO, "centered": True}),
        "sgd": ("SGD", {"momentum": momentum}),
    }[work.algo]
    if work.options.get("lazy_rows"):
        kind = {"Adam": "SparseAdam"}[kind]
    else:
        settings["fused" if kind in ("Adam", "AdamW") else "foreach"] = True
    work.data = [torch.from_numpy(each.astype("int64") if each.dtype.kind == "i" else each) for each in work.data]
    work.data = [placed(each) for each in work.data]
    model = SimpleNamespace()
    forward = torch.compile(work.loss) if compiles else work.loss

    def reset():
        model.params = [placed(torch.tensor(each)).requires_grad_() for each in work.params]
        model.optimizer = getattr(torch.optim, kind)(model.params, **{"lr": rate, **settings})

    def step(*batch):
        model.optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16) if autocast else nullcontext():
            loss = forward(xp, model.params, *batch)
        loss.backward()
        model.optimizer.step()
        return loss.detach()

    return looping(work, step, reset, getattr(torch, device).synchronize)


CONTENDERS = {
    "minimize": with_downhill,
    "iterate": lambda work: with_downhill(work, through_iterate=True),
    "function": with_function,
    "pytensor-ml": with_pytensor_ml,
    "jax-jit": lambda work: with_jax(work, scan=False),
    "jax-scan": lambda work: with_jax(work, scan=True),
    "jax-unrolled": lambda work: with_jax(work, scan=True, unroll=20),
    "torch": with_torch,
    "torch-compile": lambda work: with_torch(work, compiles=True),
    "torch-channels-last": lambda work: with_torch(work, channels_last=True),
    "torch-autocast": lambda work: with_torch(work, autocast=True),
    "torch-compile-autocast": lambda work: with_torch(work, compiles=True, autocast=True),
    "torch-gpu": lambda work: with_torch(work, "cuda"),
    "minimize-bfloat16": lambda work: with_downhill(work, precision="bfloat16"),
    "minimize-jax": lambda work: with_downhill(work, engine="jax"),
    "iterate-jax": lambda work: with_downhill(work, through_iterate=True, engine="jax"),
}

if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    current = trainer = None
    for line in sys.stdin:
        request = json.loads(line)
        if request["workload"] != current:
            current = request["workload"]
            work = workloads.ALL[current]()
            trainer = CONTENDERS[sys.argv[1]](work)
        if request["epochs"] is None:
            print("{}", file=answers, flush=True)
            continue
        seconds, loss = trainer(request["epochs"], request["in_order"])
        answer = {"seconds": seconds, "loss": loss, "updates": request["epochs"] * work.updates_per_epoch}
        print(json.dumps(answer), file=answers, flush=True)
