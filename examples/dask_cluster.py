"""Fit a logistic model by RProp on a Dask cluster, where only gradients cross the network."""

import click
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

TRUTH = np.linspace(-1, 1, 20, dtype="float32")


@click.command(help=__doc__)
@click.option("--scheduler", help="The address of a running scheduler; by default two local workers are started.")
@click.option("--rows", default=2_000_000, show_default=True)
@click.option("--quick", is_flag=True, help="Use a fiftieth of the rows.")
def main(scheduler, rows, quick):
    rows = rows // 50 if quick else rows
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(scheduler or LocalCluster(**local)) as client:
        click.echo(f"dashboard: {client.dashboard_link}")
        # Made on the workers. Real data would come from da.from_zarr or the like.
        rng, chunk = da.random.default_rng(0), rows // 4
        features = rng.standard_normal((rows, 20), chunks=(chunk, 20)).astype("float32")
        labels = features @ TRUTH + rng.logistic(size=rows, chunks=chunk) > 0

        x, y, w = T.fmatrix("x"), T.fvector("y"), shared(np.zeros(20, "float32"), name="w")
        loss = (T.softplus(x @ w) - y * (x @ w)).mean()
        downhill.minimize(loss, [features, labels], algo="irprop+", max_updates=40)
        click.echo(f"the largest error in a weight is {abs(w.get_value() - TRUTH).max():.4f}")


if __name__ == "__main__":
    main()
