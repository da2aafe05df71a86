"""Notices when the user has refilled an array that a graph holds: the libraries' constants are no copies."""

import hashlib
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from ..library import Apply, Constant
from .traversal import inner_constants

_MOST_BYTES_KEPT = 2**12


def is_dense_or_sparse(value: object) -> bool:
    return isinstance(value, np.ndarray) or scipy.sparse.issparse(value)


def is_uniform(array: object, number: int) -> bool:
    return isinstance(array, np.ndarray) and array.size > 0 and array.flat[0] == number and (array == number).all()


class ConstantArrays:
    def __init__(self, nodes: Sequence[Apply], only_uniform: bool = False) -> None:
        leaves = dict.fromkeys([*(each for node in nodes for each in node.inputs), *inner_constants(nodes)])
        self._held = [each.data for each in leaves if isinstance(each, Constant) and is_dense_or_sparse(each.data)]
        if only_uniform:
            self._held = [each for each in self._held if each.size == 1 or is_uniform(each, 0) or is_uniform(each, 1)]
        self._seen = self._contents()

    def _contents(self) -> list[bytes]:
        return [
            each.tobytes() if type(each) is np.ndarray and each.nbytes <= _MOST_BYTES_KEPT else digest_of(each)
            for each in self._held
        ]

    def are_unchanged(self) -> bool:
        return self._contents() == self._seen


def digest_of(array: np.ndarray | np.generic | scipy.sparse.spmatrix) -> bytes:
    digest = hashlib.sha256()
    for part in [array] if isinstance(array, (np.ndarray, np.generic)) else [array.data, array.indices, array.indptr]:
        digest.update(np.ascontiguousarray(part).data)
    return digest.digest()
