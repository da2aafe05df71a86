"""Predict ratings from a vector for each of many users and items. An update touches only its batch's rows."""

import time

import click
import numpy as np

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

RANK, NOISE = 4, 0.3


def ratings(users, items, rng):
    """Forty ratings for each user, from hidden tastes. A few items are far more popular than the rest."""
    count = 40 * users
    user, item = rng.integers(users, size=count), (items * rng.random(count) ** 2).astype("int64")
    tastes, traits, quality = rng.normal(size=(users, RANK)), rng.normal(size=(items, RANK)), rng.normal(size=items)
    stars = 3 + 0.4 * quality[item] + 0.4 * (tastes[user] * traits[item]).sum(axis=1) + rng.normal(0, NOISE, count)
    return user, item, stars.astype("float32")


@click.command(help=__doc__)
@click.option("--users", default=200_000, show_default=True)
@click.option("--algo", default="adagrad", show_default=True, help="Rules such as adam get lazy_rows=True.")
@click.option("--quick", is_flag=True, help="Use 5,000 users.")
def main(users, algo, quick):
    rng, users = np.random.default_rng(0), 5000 if quick else users
    items = users // 4
    data = ratings(users, items, rng)
    train, valid = [each[2 * users :] for each in data], [each[: 2 * users] for each in data]

    def table(name, *shape):
        return shared(rng.normal(0, 0.1, shape).astype("float32"), name=name)

    user, item, stars = T.lvector("user"), T.lvector("item"), T.fvector("stars")
    tastes, traits, quality = table("tastes", users, 8), table("traits", items, 8), table("quality", items)
    error = ((3 + quality[item] + (tastes[user] * traits[item]).sum(axis=1) - stars) ** 2).mean()
    # A penalty on the batch's rows. One on the whole tables would give every row a gradient.
    loss = error + 0.02 * (tastes[user] ** 2 + traits[item] ** 2).sum(axis=1).mean()

    options = {"learning_rate": 0.15} if algo == "adagrad" else {"learning_rate": 0.01, "lazy_rows": True}
    optimizer = downhill.build(algo, loss, monitors={"rmse": T.sqrt(error)})
    started = time.perf_counter()
    _, best = optimizer.minimize(
        train, valid, batch_size=256, validate_every=2, patience=2, min_improvement=0.002, rng=0, verbose=0, **options
    )
    click.echo(f"{optimizer.epoch} epochs of {len(train[0]):,} ratings in {time.perf_counter() - started:.1f} s")
    click.echo(f"held-out error {best['rmse']:.3f} stars; the mean gives {data[2].std():.3f}, and the noise is {NOISE}")


if __name__ == "__main__":
    main()
