"""Models with sorts and masks.

``xp.mean_where(mask, function, *arrays)`` is the mean of a function over what a mask selects. downhill gets it as
users write it, by indexing. The peers get their faster form, with ``where``, the only one that JAX compiles.
"""

import numpy as np
from parts import Draw, Workload, network


def of_downhill():
    from downhill.symbolic import tensor as T

    return {
        "sort": T.sort,
        "sorted_by": lambda x, keys: x[T.arange(x.shape[0])[:, None], T.argsort(keys, 1)],
        "argsort": T.argsort,
        "cumsum": T.cumsum,
        "isnan": T.isnan,
        "mean_where": lambda mask, function, *arrays: function(*(each[mask] for each in arrays)).mean(),
    }


def of_peer(library, sort, take_along):
    def mean_where(mask, function, *arrays):
        return library.where(mask, function(*(library.where(mask, each, 0) for each in arrays)), 0).sum() / mask.sum()

    return {
        "sort": sort,
        "sorted_by": lambda x, keys: take_along(x, library.argsort(keys, 1), 1),
        **{name: getattr(library, name) for name in ("argsort", "cumsum", "isnan")},
        "mean_where": mean_where,
    }


def trimmed(rows, dtype):
    """Least trimmed squares."""

    def loss(xp, params, x, y):
        return xp.mean(xp.sort((x @ params[0] + params[1] - y) ** 2, 0)[: x.shape[0] * 3 // 4])

    draw = Draw(dtype)
    return Workload(loss, [draw.normal(12, scale=0.1), draw.normal()], [draw.normal(rows, 12), draw.normal(rows)])


def worst_fifth():
    """The conditional value at risk of a small network's errors."""

    def loss(xp, params, x, y):
        return xp.mean(xp.sort(abs(network(xp, params, x, xp.tanh)[:, 0] - y), 0)[-20:])

    draw = Draw()
    return Workload(loss, draw.layers(14, 24, 1), [draw.normal(10000, 14), draw.normal(10000)], 100, "adam")


def sliced_wasserstein():
    def loss(xp, params, noise, real):
        *layers, directions = params
        made = network(xp, layers, noise, xp.relu)
        return xp.mean((xp.sort(made @ directions, 0) - xp.sort(real @ directions, 0)) ** 2)

    draw = Draw()
    params = [*draw.layers(8, 48, 20), draw.normal(20, 50, scale=0.2)]
    return Workload(loss, params, [draw.normal(10000, 8), draw.normal(10000, 20)], 500, "adam")


def cox():
    """The partial likelihood of censored survival times."""

    def loss(xp, params, x, time, is_event):
        order = xp.argsort(-time, 0)
        risk = (x @ params[0])[order]
        return -xp.mean_where(is_event[order], lambda each: each, risk - xp.log(xp.cumsum(xp.exp(risk), 0)))

    draw = Draw("float64")
    data = [draw.normal(15000, 25), np.exp(draw.normal(15000)), draw.normal(15000) > -0.5]
    return Workload(loss, [draw.normal(25, scale=0.1)], data, 750, "adam")


def ranking():
    """The Plackett-Luce likelihood of many short lists."""

    def loss(xp, params, x, relevance):
        scores = xp.sorted_by(xp.sum(x * params[0], 2), relevance)
        return xp.mean(xp.log(xp.cumsum(xp.exp(scores), 1)) - scores)

    draw = Draw()
    return Workload(loss, [draw.normal(10, scale=0.1)], [draw.normal(9000, 23, 10), draw.normal(9000, 23)], 300, "adam")


def missing_targets(rows, batch, sizes, dtype):
    def loss(xp, params, x, y):
        return xp.mean_where(~xp.isnan(y), lambda ours, seen: (ours - seen) ** 2, network(xp, params, x, xp.tanh), y)

    draw = Draw(dtype)
    y = np.where(draw.normal(rows, sizes[-1]) > 0.5, np.nan, draw.normal(rows, sizes[-1]))
    return Workload(loss, draw.layers(*sizes), [draw.normal(rows, sizes[0]), y], batch, "adam")


SORTS = {
    "trimmed": lambda: trimmed(5000, "float64"),
    "trimmed-long": lambda: trimmed(700_000, "float32"),
    "worst-fifth": worst_fifth,
    "wasserstein": sliced_wasserstein,
    "cox": cox,
    "ranking": ranking,
    "missing": lambda: missing_targets(6000, 60, (40, 30, 11), "float32"),
    "missing-long": lambda: missing_targets(300_000, 0, (10, 3), "float64"),
}
