"""Shares out the blocks of fits: among threads, or for Dask arrays among their workers."""

import collections
import itertools
import math
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from time import monotonic
from typing import Any

import numpy as np

from ...data import sources
from ...data.convert import ports_for
from ...helpers.printing import log
from ...helpers.waiting import PATIENCE_SECONDS
from .block_fitter import BlockFitter
from .stacks import Block, Groups, Stack, Starts
from .table import Table

_WAIT_SECONDS = 0.2  # On Windows, Ctrl-C does not end a wait.


class Progress:
    """A line now and then, ever more rarely, once the fits have taken a while."""

    def __init__(self, fits: int, verbose: int) -> None:
        self._fits, self._done, self._started = fits, 0, monotonic()
        self._next = PATIENCE_SECONDS if verbose else math.inf

    def add(self, fits: int = 1) -> None:
        self._done += fits
        if (seconds := monotonic() - self._started) >= self._next and self._done < self._fits:
            self._next = seconds + min(max(PATIENCE_SECONDS, seconds / 4), 30)
            log("{:,} of {:,} fits after {:.0f} s", self._done, self._fits, seconds)


def in_threads(fitter: BlockFitter, stack: Stack | Groups, threads: int, verbose: int) -> Table:
    """Only a few blocks are in memory at a time. The calling thread makes the fits that the others leave."""
    table, progress = fitter.new_table(fits := math.prod(stack.shape)), Progress(fits, verbose)

    def put(positions: Any, chosen: Any, found: Table) -> None:
        if isinstance(positions, slice) and not isinstance(chosen, slice):
            table.put(positions.start + chosen, found)
        else:
            table.put(positions if isinstance(chosen, slice) else positions[chosen], found)

    def fit_block(positions: Any, index: Any) -> tuple[Any, int, list[tuple[Any, Block, Table]]]:
        done, unfinished = 0, []
        for chosen, block, found in fitter.fit_natively(stack.read(index)):
            done += int(np.count_nonzero(found.stop_reason))
            if found.stop_reason.all():
                put(positions, chosen, found)
            else:
                unfinished.append((chosen, block, found))
        return positions, done, unfinished

    def finish(positions: Any, done: int, unfinished: list[tuple[Any, Block, Table]]) -> None:
        progress.add(done)
        for chosen, block, found in unfinished:
            fitter.finish(block, found, progress.add)
            put(positions, chosen, found)

    pool, waiting = ThreadPoolExecutor(threads, "downhill"), collections.deque[Future]()
    try:
        for place in stack.places(threads):
            waiting.append(pool.submit(fit_block, *place))
            if len(waiting) > 2 * threads:
                finish(*_result(waiting.popleft(), progress))
        while waiting:
            finish(*_result(waiting.popleft(), progress))
    except BaseException:
        fitter.stop()
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return table


def _result(future: Future, progress: Progress) -> Any:
    while not wait([future], _WAIT_SECONDS).done:
        progress.add(0)
    return future.result()


def is_lazy(stack: Stack | Groups) -> bool:
    return isinstance(stack, Stack) and any(map(sources.is_dask, stack.sources))


def on_workers(fitter: BlockFitter, stack: Stack, new_fitter: Callable[[], BlockFitter]) -> Table:
    """A task for each chunk of the largest Dask array. Only its results come back."""
    dask, shape = sys.modules["dask"], stack.shape
    lazy = [(each, leading) for each, leading in zip(stack.sources, stack.leading) if sources.is_dask(each)]
    largest, leading = max(lazy, key=lambda pair: pair[0].size)
    chunks = [(length,) for length in shape]
    for axis in range(-len(leading), 0):
        chunks[axis] = largest.chunks[len(leading) + axis] if leading[axis] == shape[axis] else chunks[axis]
    edges = [itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(each)])) for each in chunks]
    indices, recipe = list(itertools.product(*edges)), dask.delayed(new_fitter, traverse=False)
    tasks = [dask.delayed(_fit_chunk)(recipe, stack.cut(each), stack.starts.cut(shape, each)) for each in indices]
    table = fitter.new_table(math.prod(shape))
    for index, (found, contradicted) in zip(indices, dask.compute(*tasks)):
        table.put(np.ravel_multi_index(tuple(np.mgrid[index]), shape).ravel(), found)
        fitter.contradicted += contradicted
    return table


def _fit_chunk(new_fitter: Callable[[], BlockFitter], arrays: list[Any], starts: Starts) -> tuple[Table, int]:
    fitter = new_fitter()
    table = in_threads(fitter, Stack(ports_for(fitter.problem.objective.inputs), arrays, starts), 1, 0)
    return table, fitter.contradicted
