"""Fits with many parameters: a smoother, bundle adjustment beside SciPy, and GLMs beside statsmodels.

Each line has the seconds of a first fit, which compiles, and the median of repeated fits from the same start.
"""

import argparse
import statistics
import time

import numpy as np
import scipy

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

clock = time.perf_counter


def timed(call, repeats=1):
    seconds = []
    for _ in range(repeats):
        start, result = clock(), call()
        seconds.append(clock() - start)
    return statistics.median(seconds), result


def fitted(loss, data, params, repeats, **options):
    """The seconds of the first fit and of a repeated one, and the fit."""
    starts = [each.get_value() for each in params]

    def fit():
        for param, start in zip(params, starts):
            param.set_value(start)
        return downhill.fit(loss, data, **options)

    return timed(fit)[0], *timed(fit, repeats)


def verdict(fit):
    known = np.mean(np.isfinite(np.concatenate(list(fit.stderr.values()), axis=None)))
    return f"{fit.algo} {fit.stop_reason} in {fit.iterations} steps, {known:.0%} with errors"


def smoother(sizes, repeats):
    """Whittaker's, with a penalty on second differences."""
    for size in sizes or (10_000, 1_000_000):
        seen = np.sin(np.arange(size) / 50) + np.random.default_rng(0).normal(0, 0.3, size)
        level, y = shared(np.zeros(size), name="level"), T.dvector("y")
        loss = ((level - y) ** 2).sum() + 1000 * ((level[2:] - 2 * level[1:-1] + level[:-2]) ** 2).sum()
        first, again, fit = fitted(loss, [seen], [level], repeats)
        bends = scipy.sparse.diags([1.0, -2.0, 1.0], [0, 1, 2], (size - 2, size))
        exact = scipy.sparse.linalg.spsolve((scipy.sparse.identity(size) + 1000 * bends.T @ bends).tocsc(), seen)
        off = abs(fit.params["level"] - exact).max()
        print(f"smoother {size:>9,}: first {first:.2f} s, again {again:.2f} s; {verdict(fit)}; off by {off:.0e}")


def projected(module, cameras, points):
    """A camera has a rotation vector, a shift, a focal length and two radial distortions."""

    def dot(a, b):
        return (a * b).sum(axis=1, keepdims=True)

    angle = module.sqrt(dot(cameras[:, :3], cameras[:, :3]))
    axis, cos = cameras[:, :3] / angle, module.cos(angle)
    across = axis[:, [1, 2, 0]] * points[:, [2, 0, 1]] - axis[:, [2, 0, 1]] * points[:, [1, 2, 0]]
    moved = cos * points + module.sin(angle) * across + (1 - cos) * dot(axis, points) * axis + cameras[:, 3:6]
    flat = -moved[:, :2] / moved[:, 2][:, None]
    focal, first, second = (cameras[:, column][:, None] for column in (6, 7, 8))
    return flat * focal * (1 + first * dot(flat, flat) + second * dot(flat, flat) ** 2)


def scene(points, cameras=30, views=5):
    """The starts, and for each observation its camera, its point and its pixel."""
    rng = np.random.default_rng(0)
    sizes = np.array([0.4, 0.4, 0.4, 0.5, 0.5, 1, 20, 0.02, 0.005])
    true = rng.normal([0, 0, 0, 0, 0, -8, 500, 0, 0], sizes, (cameras, 9)), rng.uniform(-2, 2, (points, 3))
    which = rng.uniform(size=(points, cameras)).argsort(axis=1)[:, :views].ravel(), np.arange(points).repeat(views)
    pixels = projected(np, true[0][which[0]], true[1][which[1]]) + rng.normal(0, 0.5, (points * views, 2))
    return [rng.normal(true[0], sizes / 20), rng.normal(true[1], 0.05)], [*which, pixels]


def by_least_squares(starts, data):
    (camera, point, pixels), split = data, starts[0].size

    def residuals(x):
        return (projected(np, x[:split].reshape(-1, 9)[camera], x[split:].reshape(-1, 3)[point]) - pixels).ravel()

    columns = np.c_[9 * camera[:, None] + np.arange(9), split + 3 * point[:, None] + np.arange(3)].repeat(2, axis=0)
    pattern = scipy.sparse.csr_matrix((np.ones(columns.size), columns.ravel(), np.arange(0, columns.size + 1, 12)))
    x = np.concatenate(starts, axis=None)
    return 2 * scipy.optimize.least_squares(residuals, x, jac_sparsity=pattern, x_scale="jac").cost


def bundle(sizes, repeats):
    """Nothing fixes the frame of the scene, so only the lenses have standard errors."""
    for size in sizes or (3244, 32_440):
        starts, data = scene(size)
        params = cameras, points = shared(starts[0], name="cameras"), shared(starts[1], name="points")
        camera, point, pixel = T.lvector("camera"), T.lvector("point"), T.dmatrix("pixel")
        loss = ((projected(T, cameras[camera], points[point]) - pixel) ** 2).sum()
        first, again, fit = fitted(loss, data, params, repeats)
        theirs, their_loss = timed(lambda: by_least_squares(starts, data))  # noqa: B023
        for steps in range(1, fit.iterations + 1):
            cameras.set_value(starts[0]), points.set_value(starts[1])
            sooner, early = timed(lambda: downhill.fit(loss, data, max_updates=steps))  # noqa: B023
            if early.loss <= their_loss * (1 + 1e-9):
                break
        print(
            f"bundle {sum(each.size for each in starts):>7,}: first {first:.2f} s, again {again:.2f} s to "
            f"{fit.loss:.4f}; {verdict(fit)}; SciPy {theirs:.2f} s to {their_loss:.4f}, which takes us {sooner:.2f} s "
            f"({theirs / sooner:.1f}x)"
        )


def glm(sizes, repeats):
    """Raw covariates: correlated, off centre, and in units from 0.001 to 1,000. The faster of statsmodels' two ways."""
    import statsmodels.api as sm

    for size in sizes or (10, 33, 100, 300, 1000):
        rng, rows = np.random.default_rng(0), max(5000, 20 * size)
        plain = rng.normal(size=(rows, size)) + 0.5 * rng.normal(size=(rows, 1))
        covariates = (plain + rng.uniform(0, 5, size)) * 10 ** rng.uniform(-3, 3, size)
        signal, design = plain @ rng.normal(size=size) / np.sqrt(size), sm.add_constant(covariates)
        for name, family in ("Logit", sm.families.Binomial()), ("Poisson", sm.families.Poisson()):
            seen = 1.0 * (
                rng.binomial(1, scipy.special.expit(signal)) if name == "Logit" else rng.poisson(np.exp(signal / 2))
            )
            params = intercept, slopes = shared(0.0, name="intercept"), shared(np.zeros(size), name="slopes")
            x, y = T.dmatrix("x"), T.dvector("y")
            link = intercept + x @ slopes
            loss = ((T.softplus(link) if name == "Logit" else T.exp(link)) - y * link).sum()
            first, again, fit = fitted(loss, [covariates, seen], params, repeats)
            ways = [
                lambda: getattr(sm, name)(seen, design).fit(disp=0).bse,  # noqa: B023
                lambda: sm.GLM(seen, design, family).fit().bse,  # noqa: B023
            ]
            (newton, _), (irls, errors) = (timed(way, repeats) for way in ways)
            off = abs(fit.stderr["slopes"] / errors[1:] - 1).max()
            print(
                f"{name:>7} {rows:>6,} x {size:>5,}: first {first:.2f} s, again {again:.4f} s; {verdict(fit)}, off by "
                f"{off:.0e}; sm.{name} {newton / again:.1f}x, sm.GLM {irls / again:.1f}x"
            )


def main(description, families):
    global clock
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("families", nargs="*", help=f"of {', '.join(families)}; by default all")
    parser.add_argument(
        "--sizes", type=int, nargs="+", help="for a simulated family: its values, points, covariates or groups"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    if unknown := set(options.families) - set(families):
        parser.error(f"there is no family {unknown.pop()!r}")
    clock = time.process_time if options.cpu_time else clock
    for name in options.families or families:
        families[name](options.sizes, options.repeats)


if __name__ == "__main__":
    main(__doc__, {each.__name__: each for each in (smoother, bundle, glm)})
