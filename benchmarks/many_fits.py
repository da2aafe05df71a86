"""Times downhill.fit_each, errors included, beside Levenberg-Marquardt written by hand in JAX, which gives none."""

import math
import statistics
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import click
import numpy as np
from curves import SMALL

import downhill
from downhill.engines.native.runtime.cores import usable_cores
from downhill.symbolic import shared
from downhill.symbolic import tensor as T


def spot(m, x, b):
    return b[0] * m.exp(-((x[:, 0] - b[1]) ** 2 + (x[:, 1] - b[2]) ** 2) / (2 * b[3] ** 2)) + b[4]


def four_peaks(m, x, b):
    return sum(b[i] * m.exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in range(0, 12, 3))


def line(points):
    return np.linspace(0, 5, points)


PIXELS = np.indices((7, 7), float).reshape(2, -1).T.copy()
FOUR = np.array([3, 0.8, 0.3, 4, 2, 0.35, 2.5, 3.1, 0.3, 3.5, 4.2, 0.4])
# The curve, the true parameters, the start, the grid, and whether the data are counts.
CASES = {
    "saturation": (*SMALL["saturation"], line(8), False),
    "decay": (*SMALL["decay"], line(32), False),
    "spot": (spot, [5, 3.2, 2.7, 1.2, 1], [4, 3, 3, 1, 0.5], PIXELS, False),
    "peak": (*SMALL["peak"], line(100), False),
    "ringing": (*SMALL["ringing"], line(77), False),
    "peaks": (*SMALL["peaks"], line(200), False),
    "four peaks": (four_peaks, FOUR, FOUR * np.tile([0.8, 1.02, 1.2], 4), line(500), False),
    "decay, Poisson": (SMALL["decay"][0], [100, 1.3, 20], [60, 1, 10], line(32), True),
    "spot, Poisson": (spot, [200, 3.2, 2.7, 1.2, 20], [150, 3, 3, 1, 15], PIXELS, True),
}


def by_downhill(curve, start, grid, is_counts):
    b, x, y = (
        shared(np.array(start, float), name="b"),
        T.TensorType("float64", (None,) * grid.ndim)("x"),
        T.dvector("y"),
    )
    model = curve(T, x, b)
    loss = (model - y * T.log(model)).sum() if is_counts else ((model - y) ** 2).sum()
    return lambda ys: downhill.fit_each(loss, [grid, ys], verbose=0).params["b"]


def eliminated(matrix, vector):
    """Gaussian elimination on scalars, which is far faster under vmap than a library's solver."""
    count = len(vector)
    rows = [[*(matrix[i][j] for j in range(count)), vector[i]] for i in range(count)]
    for i in range(count):
        for k in range(i + 1, count):
            factor = rows[i][k] / rows[i][i]
            rows[k][k:] = [a - factor * b for a, b in zip(rows[k][k:], rows[i][k:])]
    found = []
    for i in reversed(range(count)):
        found.insert(0, (rows[i][-1] - sum(a * b for a, b in zip(rows[i][i + 1 : -1], found))) / rows[i][i])
    return found


def by_jax(curve, start, grid, is_counts, chunk):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def sums(b, y):
        """For counts, Fisher's scoring on half the deviance."""
        model, jacobian = curve(jnp, grid, b), jax.jacfwd(lambda b: curve(jnp, grid, b))(b)
        weighted = jacobian / model[:, None] if is_counts else jacobian
        terms = model - y + y * jnp.log(jnp.maximum(y, 1) / model) if is_counts else (model - y) ** 2
        return terms.sum(), (model - y) @ weighted, weighted.T @ jacobian

    def solve(y):
        def step(state):
            b, (loss, gradient, matrix), damping, count, _ = state
            trial = b - jnp.stack(eliminated(matrix + damping * jnp.diag(jnp.diag(matrix)), gradient))
            is_lower = (found := sums(trial, y))[0] <= loss
            kept = jax.tree.map(lambda new, old: jnp.where(is_lower, new, old), (trial, found), state[:2])
            is_done = jnp.abs(loss - found[0]) <= 1e-10 * loss
            return *kept, jnp.where(is_lower, damping / 10, damping * 10), count + 1, is_done

        b = jnp.array(start, float)
        return jax.lax.while_loop(lambda s: ~s[4] & (s[3] < 200), step, (b, sums(b, y), 1e-3, 0, False))[0]

    many, pool = jax.jit(jax.vmap(solve)), ThreadPoolExecutor(usable_cores())
    return lambda ys: np.concatenate(
        list(pool.map(lambda each: np.asarray(many(each)), ys.reshape(-1, chunk, len(grid))))
    )


def medians(calls, repeats):
    seconds = [[] for _ in calls]
    for _ in range(repeats):
        for (solve, ys), times in zip(calls, seconds):
            started = perf_counter()
            solve(ys)
            times.append(perf_counter() - started)
    return list(map(statistics.median, seconds))


def noisy(rng, values, fits, is_counts):
    shape = fits, len(values)
    return rng.poisson(values, shape).astype(float) if is_counts else values + 0.1 * rng.normal(size=shape)


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--thousands", default=20, show_default=True, help="Of fits. Curves of many points take fewer.")
@click.option("--repeats", default=5, show_default=True)
@click.option("--millions", default="1,10", show_default=True, help="Of fits of the decay, for how the time grows.")
def main(names, thousands, repeats, millions):
    rng, ratios = np.random.default_rng(0), []
    click.echo(
        "| Curve | Parameters | Points | First call | µs a fit | JAX | Speed-up | A tenth noise |\n" + "|---" * 8 + "|"
    )
    for name in names or CASES:
        curve, truth, start, grid, is_counts = CASES[name]
        fits, values = 1000 * max(1, thousands * 100 // max(100, len(grid))), curve(np, grid, np.array(truth, float))
        ys, ours = noisy(rng, values, fits, is_counts), by_downhill(curve, start, grid, is_counts)
        mixed = ys.copy()
        mixed[::10] = noisy(rng, np.full(len(grid), values.mean() if is_counts else 0), fits // 10, is_counts)
        started = perf_counter()
        ours(ys[:2])
        first, found = perf_counter() - started, ours(ys)
        peers = [by_jax(curve, start, grid, is_counts, chunk) for chunk in (50, 250)]
        for peer in peers:
            np.testing.assert_allclose(peer(ys), found, rtol=1e-3, atol=1e-4)
        is_same = np.arange(fits) % 10 != 0
        np.testing.assert_array_equal(ours(mixed)[is_same], found[is_same])
        plain, with_noise, *theirs = medians([(ours, ys), (ours, mixed), *((peer, ys) for peer in peers)], repeats)
        ratios.append(min(theirs) / plain)
        times = f"{first:.1f} s | {plain / fits * 1e6:.3g} | {min(theirs) / fits * 1e6:.3g}"
        click.echo(
            f"| {name} | {len(start)} | {len(grid)} | {times} | {ratios[-1]:.1f}x | {with_noise / plain:.1f} times |"
        )
    click.echo(f"\nGeometric mean: {math.prod(ratios) ** (1 / len(ratios)):.1f}x")
    curve, truth, start, grid, _ = CASES["decay"]
    ys, ours = noisy(rng, curve(np, grid, truth), 10**6, False), by_downhill(curve, start, grid, False)
    ours(ys[:2])
    for count in map(int, filter(None, millions.split(","))):
        (seconds,) = medians([(ours, np.broadcast_to(ys, (count, *ys.shape)))], 3)
        click.echo(f"{count} million fits of the decay: {seconds:.2f} s")


if __name__ == "__main__":
    main()
