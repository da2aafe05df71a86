"""Measures a full-batch epoch on a local Dask cluster: its overhead, and the gain from a second worker."""

from time import perf_counter

import dask.array as da
import numpy as np
import workloads
from contenders import symbolic_model
from distributed import Client

import downhill

# The layers of an MLP, and the rows that take one core about a second.
MODELS = [((100, 600, 600, 10), 70_000), ((64, 100, 100, 10), 1_400_000)]
LOCAL = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def random_data(sizes, rows, chunks):
    rng = da.random.default_rng(0)
    return [rng.random((rows, width), "float32", chunks=(rows // chunks, width)) for width in (sizes[0], sizes[-1])]


def epoch_seconds(sizes, data, epochs=4, **options):
    loss, ends = symbolic_model(workloads.mlp(sizes, 1, 0))[0], []
    downhill.minimize(
        loss, data, algo="irprop-", learning_rate=1e-4, max_updates=epochs, validate_every=10**9, verbose=0,
        callback=lambda _: ends.append(perf_counter()), **options,
    )  # fmt: skip
    return np.median(np.diff(ends))


def on(client, *args):
    with client.as_current():
        return epoch_seconds(*args)


def main():
    one, two = (Client(n_workers=count, set_as_default=False, **LOCAL) for count in (1, 2))
    with one, two:
        # Threads on the same data in memory show how much the machine's second core can give at all.
        print("\n| MLP | Rows | One worker | Two | Gain | One thread, in memory | Two | Gain |\n" + "|---" * 8 + "|")
        for sizes, rows in MODELS:
            spread = random_data(sizes, rows, 2)
            whole = [each.compute(scheduler="threads") for each in spread]
            rounds = [
                [on(client, sizes, spread) for client in (one, two)]
                + [epoch_seconds(sizes, whole, threads=threads) for threads in (1, 2)]
                for _ in range(3)
            ]
            cells = [f"{a:.2f} s | {b:.2f} s | {a / b:.2f}x" for a, b in np.median(rounds, axis=0).reshape(2, 2)]
            print(f"| {'-'.join(map(str, sizes))} | {rows:,} | {' | '.join(cells)} |")
        few, many = (on(two, (64, 10), random_data((64, 10), 100 * chunks, chunks), 20) for chunks in (2, 100))
    print(f"\nAn epoch without real work takes {1e3 * few:.0f} ms in 2 chunks, and {1e3 * many:.0f} ms in 100.")
    for work in (1, 10, 100):  # All of that is taken as serial, and the network as free.
        print(f"Predicted gain of 100 workers on an epoch of {work} s: {work / (work / 100 + many):.0f}x")


if __name__ == "__main__":
    main()
