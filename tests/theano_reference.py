"""Expressions, and what Theano 1.0.5 makes of each. Run this file on Theano itself to record their results anew.

A line of ``theano_reference.tsv`` has an expression, and its results with each ``floatX``. A symbolic result is
recorded as its dtype, its broadcastable axes, its shape and two sums of its values.
"""

import importlib
import json
from pathlib import Path

import numpy as np
import scipy.sparse

TABLE = Path(__file__).with_suffix(".tsv")
FLOATS = ["float64", "float32"]


def read_table():
    return [line.split("\t") for line in TABLE.read_text().splitlines()]


class Evaluator:
    def __init__(self, theano, compile_function):
        for (
            name
        ) in "ifelse sparse tensor.fft tensor.fourier tensor.nnet.conv3d2d tensor.signal.pool tensor.slinalg".split():
            importlib.import_module(f"theano.{name}")
        self.theano, self.compile_function, self.values = theano, compile_function, {}
        T, normal = theano.tensor, np.random.RandomState(0).randn
        self.names = {"np": np, "sp": scipy.sparse, "theano": theano, "T": T, "S": theano.sparse}
        self.names.update(X=T.extra_ops, N=T.nlinalg, L=T.slinalg)
        root = normal(4, 4)
        floats = {"s": 0.7, "v": [0.3, -1.5, 2.5, 0.5], "p": [0.1, 0.2, 0.3, 0.4], "pd": root @ root.T + np.eye(4)}
        shapes = {"m": (3, 4), "q": (4, 4), "c": (2, 3, 4), "t": (2, 2, 5, 6), "k": (3, 2, 2, 3)}
        shapes.update(col=(3, 1), row=(1, 4), one=(1,), oo=(1, 1), c11=(3, 1, 1))
        floats.update({name: normal(*shape) for name, shape in shapes.items()})
        for name, value in floats.items():
            self.add(name, value, theano.config.floatX)
        self.add("f", [0.25, 0.5, 0.75], "float32")
        self.add("d", [0.25, 0.5, 0.75], "float64")
        self.add("b", [True, False, True], "bool")
        self.add("u", [0, 200, 7], "uint8")
        self.add("i8", [-100, 3, 100], "int8")
        self.add("n", 2, "int32")
        self.add("i", [2, 0, 1], "int32")
        self.add("l", [3, 1, 2, 1], "int64")
        self.add("im", [[0, 2], [1, 1]], "int64")
        self.names["sm"] = theano.sparse.csr_matrix()
        dense = np.array([[1, 0, 2, 0], [0, 0, -3, 0], [0, 0.5, 0, 0]], theano.config.floatX)
        self.values[self.names["sm"]] = scipy.sparse.csr_matrix(dense)

    def add(self, name, value, dtype):
        value = np.array(value, dtype)
        self.names[name] = self.theano.tensor.TensorType(dtype, [length == 1 for length in value.shape])()
        self.values[self.names[name]] = value

    def __call__(self, expression):
        found = eval(expression, self.names)
        found = list(found) if isinstance(found, (list, tuple)) else [found]
        symbolic = [each for each in found if isinstance(each, self.theano.Variable)]
        inputs = [each for each in self.theano.gof.graph.inputs(symbolic) if each in self.values]
        with np.errstate(all="ignore"):
            values = iter(self.compile_function(inputs, symbolic)(*map(self.values.get, inputs)) if symbolic else [])
        return [
            summary(each, next(values)) if isinstance(each, self.theano.Variable) else repr(np.asarray(each).tolist())
            for each in found
        ]


def summary(variable, value):
    value = value.toarray() if scipy.sparse.issparse(value) else np.asarray(value)
    flat = np.nan_to_num((value.real + 2.0 * value.imag).ravel().astype(float), nan=3, posinf=5, neginf=7)
    ones = [axis for axis, is_one in enumerate(getattr(variable, "broadcastable", ())) if is_one]
    sums = [float(f"{each:.9g}") for each in (abs(flat).sum(), flat @ np.cos(np.arange(flat.size)))]
    return (variable.dtype, ones, list(value.shape), sums)


if __name__ == "__main__":
    import theano

    assert theano.__version__ == "1.0.5" and theano.__file__
    expressions, columns = [row[0] for row in read_table()], []
    for theano.config.floatX in FLOATS:
        evaluate = Evaluator(theano, lambda *graph: theano.function(*graph, mode=theano.Mode("py", None)))
        columns.append([json.dumps(evaluate(each), separators=",:") for each in expressions])
    TABLE.write_text("".join("\t".join(row) + "\n" for row in zip(expressions, *columns)))
