"""Measures a full-batch epoch on a local Dask cluster: its overhead, and the gain from a second worker."""

import statistics
from time import perf_counter

import dask.array as da
import numpy as np
import workloads
from contenders import symbolic_model
from distributed import Client

import downhill

SIZES = (100, 600, 600, 10)
ROWS = 60_000  # About a second on one core.


def epoch_seconds(loss, rows, chunks, epochs):
    rng = da.random.default_rng(0)
    data = [rng.random((rows, width), "float32", chunks=(rows // chunks, width)) for width in (SIZES[0], SIZES[-1])]
    ends = []
    downhill.minimize(
        loss, data, algo="irprop-", learning_rate=1e-4, max_updates=epochs, validate_every=10**9, verbose=0,
        callback=lambda _: ends.append(perf_counter()),
    )  # fmt: skip
    return statistics.median(np.diff(ends))


def main():
    loss = symbolic_model(workloads.mlp(SIZES, 1, 0))[0]
    tiny = symbolic_model(workloads.mlp((SIZES[0], SIZES[-1]), 1, 0))[0]
    local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    one, two = (Client(n_workers=count, set_as_default=False, **local) for count in (1, 2))
    with one, two:
        times = []
        for client in [one, two] * 3:
            with client.as_current():
                times.append(epoch_seconds(loss, ROWS, 2, 6))
        with two.as_current():
            few, many = (epoch_seconds(tiny, 100 * chunks, chunks, 20) for chunks in (2, 100))
    alone, paired = statistics.median(times[::2]), statistics.median(times[1::2])
    print("\n| Measure | Result |\n|---|---|")
    print(f"| An epoch on one worker | {alone:.2f} s |\n| On two | {paired:.2f} s, {alone / paired:.2f}x faster |")
    print(f"| An epoch without real work, in 2 chunks | {1e3 * few:.0f} ms |\n| In 100 chunks | {1e3 * many:.0f} ms |")
    # All of the overhead is taken as serial, and the network as free.
    for work in (1, 100):
        print(f"| Predicted gain of 100 workers, on {work} s of work | {work / (work / 100 + many):.0f}x |")


if __name__ == "__main__":
    main()
