"""Random streams with Theano's signatures, where the shape comes first."""

import math
from typing import Any

import numpy as np

from ..symbolic.library import AnyVariable, Variable, config, module, random_stream, tensor, undeprecated

# The share of a normal distribution within two deviations, and the deviation of that part.
_CENTRAL_SHARE = math.erf(math.sqrt(2))
_CENTRAL_DEVIATION = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / _CENTRAL_SHARE)
_require_chances = module("raise_op").CheckAndRaise(ValueError, "the pvals of a multinomial add up to more than one")


def _shape(size: Any, ndim: int | None, *parameters: Any) -> Any:
    if ndim is not None and getattr(size, "ndim", 0) == 1:  # The length of a symbolic vector may be unknown.
        return [size[axis] for axis in range(ndim)]
    if size is None or (isinstance(size, tuple) and not size):
        return tuple(tensor.add(*parameters).shape) or None if parameters else None
    return size


def _is_symbolic(*parameters: Any) -> bool:
    return any(isinstance(each, AnyVariable) for each in parameters)


def _scaled(standard: Variable, offset: Any, scale: Any) -> Variable:
    """Outside the draw, the parameters have gradients."""
    return tensor.cast(offset, standard.dtype) + tensor.cast(scale, standard.dtype) * standard


class RandomStreams:
    """Each call makes a draw that is renewed whenever a compiled function computes it."""

    def __init__(self, seed: int | None = None, use_cuda: Any = None) -> None:
        self._stream = random_stream(None if seed is None else int(seed))
        self.seed, self.updates = self._stream.seed, self._stream.updates
        self.state_updates = self._stream.state_updates

    def __getitem__(self, state: Variable) -> Any:
        return state.get_value(borrow=True)

    def __setitem__(self, state: Variable, generator: Any) -> None:
        state.set_value(generator, borrow=True)

    def _draw(self, kind: str, parameters: tuple, size: Any, ndim: int | None, dtype: str | None) -> Variable:
        draw = undeprecated(getattr(self._stream, kind))
        result = draw(*parameters, size=_shape(size, ndim)).astype(dtype or config.floatX)
        result.update = self.state_updates[-1]
        result.rng = result.update[0]
        return result

    def uniform(
        self,
        size: Any = None,
        low: Any = 0.0,
        high: Any = 1.0,
        ndim: Any = None,
        dtype: Any = None,
        nstreams: Any = None,
    ) -> Variable:
        if _is_symbolic(low, high):
            return _scaled(self.uniform(_shape(size, ndim, low, high), dtype=dtype), low, high - low)
        return self._draw("uniform", (low, high), size, ndim, dtype)

    def normal(
        self,
        size: Any = None,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: Any = None,
        dtype: Any = None,
        nstreams: Any = None,
        truncate: bool = False,
    ) -> Variable:
        if truncate:
            share = self.uniform(_shape(size, ndim, avg, std), -_CENTRAL_SHARE, _CENTRAL_SHARE, dtype=dtype)
            return _scaled(tensor.erfinv(share), avg, math.sqrt(2) * std)
        if _is_symbolic(avg, std):
            return _scaled(self.normal(_shape(size, ndim, avg, std), dtype=dtype), avg, std)
        return self._draw("normal", (avg, std), size, ndim, dtype)

    def truncated_normal(self, size: Any = None, avg: Any = 0.0, std: Any = 1.0, *args: Any, **kwargs: Any) -> Variable:
        """Cut at two deviations, and widened so that ``std`` is that of the result."""
        return self.normal(size, avg, std / _CENTRAL_DEVIATION, *args, **{**kwargs, "truncate": True})

    def binomial(
        self,
        size: Any = None,
        n: Any = 1,
        p: Any = 0.5,
        ndim: Any = None,
        dtype: Any = "int64",
        nstreams: Any = None,
        prob: Any = None,
    ) -> Variable:
        """``prob`` is the older name of ``p``."""
        return self._draw("binomial", (n, p if prob is None else prob), size, ndim, dtype)

    def poisson(self, size: Any = None, lam: Any = 1.0, ndim: Any = None, dtype: Any = "int64") -> Variable:
        return self._draw("poisson", (lam,), size, ndim, dtype)

    def random_integers(
        self, size: Any = None, low: Any = 0, high: Any = 1, ndim: Any = None, dtype: Any = "int64"
    ) -> Variable:
        return self._draw("integers", (low, high + 1), size, ndim, dtype)

    def multinomial(
        self,
        size: Any = None,
        n: Any = 1,
        pvals: Any = (0.5, 0.5),
        ndim: Any = None,
        dtype: Any = "int64",
        nstreams: Any = None,
    ) -> Variable:
        """The last outcome takes whatever chance the others leave."""
        sums = tensor.cumsum(tensor.as_tensor_variable(pvals).astype("float64"), axis=-1)
        sums = _require_chances(sums, ~(sums > 1.001).any())  # In float32 they may add up to a little over one.
        edges, zero = tensor.minimum(sums[..., :-1], 1), tensor.zeros_like(sums[..., :1])
        chances = tensor.concatenate([edges, zero + 1], axis=-1) - tensor.concatenate([zero, edges], axis=-1)
        return self._draw("multinomial", (n, chances), size, ndim, dtype)

    def choice(
        self, size: Any = None, a: Any = 2, replace: bool = True, p: Any = None, ndim: Any = None, dtype: Any = "int64"
    ) -> Variable:
        a = tensor.as_tensor_variable(a)
        count, shape = a.shape[0] if a.ndim else a, _shape(size, ndim)
        if replace and p is None:
            picks = self.random_integers(shape, 0, count - 1)
        elif replace:
            sums = tensor.cumsum(tensor.cast(p, "float64"))
            picks = tensor.searchsorted(sums / sums[-1], self.uniform(shape, dtype="float64"), side="right")
        else:
            order = self._by_chance(tensor.ones([count]) if p is None else p)
            picks = order[0] if shape is None else order[: tensor.prod(shape)].reshape(shape)
        return (a[picks] if a.ndim else picks).astype(dtype)

    def _by_chance(self, p: Any) -> Variable:
        """The order of draws without replacement, as a race of exponential clocks with rates ``p``."""
        p = tensor.as_tensor_variable(p)
        return tensor.argsort(-tensor.log(self.uniform(p.shape, ndim=p.ndim, dtype="float64")) / p, axis=-1)

    def permutation(self, size: Any = None, n: Any = 1, ndim: Any = None, dtype: Any = "int64") -> Variable:
        shape = _shape(size, ndim)
        keys = self.uniform([*(() if shape is None else shape), n], dtype="float64")
        return tensor.argsort(keys, axis=-1).astype(dtype)

    def shuffle_row_elements(self, input: Variable) -> Variable:
        *rows, length = tuple(input.shape)
        return tensor.take_along_axis(input, self.permutation(rows, length), axis=input.ndim - 1)


class MRGRandomStreams(RandomStreams):
    def __init__(self, seed: int | None = 12345, use_cuda: Any = None) -> None:
        super().__init__(seed)

    def choice(
        self,
        size: Any = 1,
        a: Any = None,
        replace: bool = True,
        p: Any = None,
        ndim: Any = None,
        dtype: Any = "int64",
        nstreams: Any = None,
    ) -> Variable:
        """``size`` different columns for each row of ``p``, which is all that Theano offers here."""
        if replace or a is not None or np.ndim(p) != 2:
            raise NotImplementedError("MRG_RandomStreams.choice needs replace=False, a matrix p and no a")
        order = self._by_chance(p)
        return order[:, :size].reshape([order.shape[0], size]).astype(dtype)

    def multinomial_wo_replacement(
        self,
        size: Any = None,
        n: Any = 1,
        pvals: Any = None,
        ndim: Any = None,
        dtype: Any = "int64",
        nstreams: Any = None,
    ) -> Variable:
        return self.choice(n, replace=False, p=pvals, dtype=dtype)
