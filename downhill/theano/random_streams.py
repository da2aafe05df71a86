"""Random streams with Theano's signatures, where the shape comes first."""

from typing import Any

from ..symbolic.library import Variable, config, random_stream, tensor, undeprecated


class RandomStreams:
    """Each call makes a draw that is renewed whenever a compiled function computes it."""

    def __init__(self, seed: int | None = None, use_cuda: Any = None) -> None:
        self._stream = random_stream(None if seed is None else int(seed))
        self.seed, self.updates = self._stream.seed, self._stream.updates
        self.state_updates = self._stream.state_updates

    def _draw(self, kind: str, parameters: tuple, size: Any, ndim: int | None, dtype: str | None) -> Variable:
        if ndim is not None and getattr(size, "ndim", 0) == 1:  # The length of a symbolic vector may be unknown.
            size = [size[axis] for axis in range(ndim)]
        size = None if isinstance(size, tuple) and not size else size
        return undeprecated(getattr(self._stream, kind))(*parameters, size=size).astype(dtype or config.floatX)

    def uniform(
        self,
        size: Any = None,
        low: Any = 0.0,
        high: Any = 1.0,
        ndim: Any = None,
        dtype: Any = None,
        nstreams: Any = None,
    ) -> Variable:
        return self._draw("uniform", (low, high), size, ndim, dtype)

    def normal(
        self,
        size: Any = None,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: Any = None,
        dtype: Any = None,
        nstreams: Any = None,
    ) -> Variable:
        return self._draw("normal", (avg, std), size, ndim, dtype)

    def binomial(
        self, size: Any = None, n: Any = 1, p: Any = 0.5, ndim: Any = None, dtype: Any = "int64", nstreams: Any = None
    ) -> Variable:
        return self._draw("binomial", (n, p), size, ndim, dtype)

    def poisson(self, size: Any = None, lam: Any = 1.0, ndim: Any = None, dtype: Any = "int64") -> Variable:
        return self._draw("poisson", (lam,), size, ndim, dtype)

    def random_integers(
        self, size: Any = None, low: Any = 0, high: Any = 1, ndim: Any = None, dtype: Any = "int64"
    ) -> Variable:
        return self._draw("integers", (low, high + 1), size, ndim, dtype)

    def multinomial(
        self, size: Any = None, n: Any = 1, pvals: Any = (0.5, 0.5), ndim: Any = None, dtype: Any = "int64"
    ) -> Variable:
        chances = tensor.as_tensor_variable(pvals).astype("float64")  # In float32 they may sum to over one.
        return self._draw("multinomial", (n, chances / chances.sum(axis=-1, keepdims=True)), size, None, dtype)

    def permutation(self, size: Any = None, n: Any = 1, ndim: Any = None, dtype: Any = "int64") -> Variable:
        return tensor.argsort(self.uniform([*(size or ()), n], dtype="float64"), axis=-1).astype(dtype)


class MRGRandomStreams(RandomStreams):
    def __init__(self, seed: int | None = 12345, use_cuda: Any = None) -> None:
        super().__init__(seed)
