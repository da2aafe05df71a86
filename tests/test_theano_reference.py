"""Operators, methods and functions under Theano's names, against results that were recorded on Theano 1.0.5."""

import json

import numpy as np
import pytest
from theano_reference import FLOATS, Evaluator, read_table

from downhill.symbolic import function
from downhill.symbolic.library import Mode


def agrees(found, expected, tolerance):
    if isinstance(expected, str):
        return found == expected
    (dtype, ones, shape, sums), size = expected, expected[3][0]
    tolerance = 1e-4 if dtype in ("float32", "complex64") else 1e-2 if dtype == "float16" else tolerance
    # The libraries may know of more axes that have length one.
    is_alike = (found[0], found[2]) == (dtype, shape) and set(ones) <= set(found[1])
    return is_alike and np.allclose(found[3], sums, rtol=0, atol=tolerance * size)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:Comparing")
@pytest.mark.parametrize("floatX", FLOATS)
def test_results_are_theanos(floatX, theano):
    wrong, tolerance = {}, 1e-4 if floatX == "float32" else 1e-7
    with theano.change_flags(floatX=floatX):
        evaluate = Evaluator(theano, lambda *graph: function(*graph, mode=Mode("py", None)))
        for expression, *columns in read_table():
            found, expected = evaluate(expression), json.loads(columns[FLOATS.index(floatX)])
            if len(found) != len(expected) or not all(agrees(*pair, tolerance) for pair in zip(found, expected)):
                wrong[expression] = found, expected
    assert wrong == {}
