"""Models with large tables, of which a batch reads a few rows.

``xp.rows(table, ids)`` is a gather, and ``xp.bag(table, columns, values)`` a product with a sparse matrix. PyTorch has
sparse gradients for both.
"""

from dataclasses import dataclass

import numpy as np
from parts import Draw, Workload, network


def by_indexing():
    def bag(table, columns, values):
        return (table[columns] * values[:, :, None]).sum(1)

    return {"rows": lambda table, ids: table[ids], "bag": bag}


def of_downhill():
    from downhill.symbolic.library import module

    def bag(table, columns, values):
        return module("sparse").dot(columns, table) if values is None else by_indexing()["bag"](table, columns, values)

    return by_indexing() | {"bag": bag}


def of_torch():
    from torch.nn.functional import embedding, embedding_bag

    def bag(table, columns, values):
        return embedding_bag(columns, table, mode="sum", sparse=True, per_sample_weights=values)

    return {"rows": lambda table, ids: embedding(ids, table, sparse=True), "bag": bag}


def skewed(draw, shape, size):
    """Ids with the frequencies of words, scattered over the table."""
    ranks = (size ** draw.rng.random(shape)).astype("int64") - 1
    return draw.rng.permutation(size).astype("int32")[ranks]


def table(draw, *shape):
    return (draw.rng.random(shape, draw.dtype) - 0.5) * 0.35


def big_table(size=1_000_000):
    def loss(xp, params, i, j, y):
        return xp.mean((xp.sum(xp.rows(params[0], i) * xp.rows(params[0], j), 1) - y) ** 2)

    draw, rows = Draw(), 51200
    data = [draw.labels(rows, size), draw.labels(rows, size), draw.normal(rows)]
    return Workload(loss, [table(draw, size, 32)], data, 256, "adagrad", {"learning_rate": 0.01})


def skip_gram():
    def loss(xp, params, centre, context, others):
        word = xp.rows(params[0], centre)
        near, far = xp.sum(word * xp.rows(params[1], context), 1), xp.sum(word[:, None] * xp.rows(params[1], others), 2)
        return xp.mean(xp.softplus(-near) + xp.sum(xp.softplus(far), 1))

    draw, words = Draw(), 170_000
    data = [skewed(draw, shape, words) for shape in (24000, 24000, (24000, 5))]
    return Workload(loss, [table(draw, words, 100) for _ in range(2)], data, 120, "sgd", {"learning_rate": 0.5})


def clicks():
    def loss(xp, params, user, item, seen, y):
        users, items, biases, *layers = params
        taste = xp.rows(users, user) + xp.mean(xp.rows(items, seen), 1)
        z = network(xp, layers, taste * xp.rows(items, item), xp.relu)[:, 0] + xp.rows(biases, item)[:, 0]
        return xp.mean(xp.softplus(z) - y * z)

    draw, rows, users, items = Draw(), 20000, 2_300_000, 73_000
    data = [draw.labels(rows, users), *(skewed(draw, shape, items) for shape in (rows, (rows, 7)))]
    params = [table(draw, users, 20), table(draw, items, 20), table(draw, items, 1), *draw.layers(20, 50, 1)]
    return Workload(
        loss, params, [*data, draw.labels(rows, 2).astype("float32")], 100, "adagrad", {"learning_rate": 0.01}
    )


@dataclass
class OfSparseRows(Workload):
    """The first two arrays are the columns and the values of a sparse matrix, which downhill is given as one."""

    def for_downhill(self):
        import scipy.sparse

        columns, values, *others = self.data
        pointers = np.arange(0, columns.size + 1, columns.shape[1])
        matrix = scipy.sparse.csr_matrix(
            (values.flatten(), columns.flatten(), pointers), (len(columns), len(self.params[0]))
        )

        def loss(xp, params, matrix, *batch):
            return self.loss(xp, params, matrix, None, *batch)

        return Workload(loss, self.params, [matrix, *others], self.batch, self.algo, self.options)


def hashed_words():
    def loss(xp, params, columns, values, y):
        return -xp.mean(xp.pick(xp.log_softmax(xp.bag(params[0], columns, values) + params[1]), y))

    draw, rows, features = Draw("float64"), 12800, 2**20
    data = [skewed(draw, (rows, 45), features), draw.normal(rows, 45), draw.labels(rows, 6)]
    return OfSparseRows(loss, [table(draw, features, 6), np.zeros(6)], data, 64, "adagrad", {"learning_rate": 0.01})


def triples():
    def loss(xp, params, head, relation, tail, other):
        moved = xp.rows(params[0], head) + xp.rows(params[1], relation)
        near, far = (xp.sum((moved - xp.rows(params[0], each)) ** 2, 1) for each in (tail, other))
        return xp.mean(xp.softplus(near - far))

    draw, rows, entities = Draw(), 50000, 410_000
    data = [draw.labels(rows, size) for size in (entities, 1300, entities, entities)]
    options = {"learning_rate": 1e-3, "lazy_rows": True}
    return Workload(loss, [table(draw, entities, 50), table(draw, 1300, 50)], data, 1000, "adam", options)


TABLES = {"big-table": big_table, "skip-gram": skip_gram, "clicks": clicks, "hashed": hashed_words, "triples": triples}
TABLE_SIZES = {"table-100k": lambda: big_table(100_000), "table-10m": lambda: big_table(10_000_000)}
