"""Models that factorize matrices."""

import numpy as np
from parts import Draw, Workload, network


def squared_distances(xp, a, b):
    return xp.sum((a[:, None, :] - b[None, :, :]) ** 2, 2)


def gaussian_process(points=200, dimensions=3):
    def loss(xp, params, x, y):
        lengths, height, noise = (xp.exp(each) for each in params)
        kernel = height * xp.exp(-squared_distances(xp, x / lengths, x / lengths) / 2)
        factor = xp.cholesky(kernel + noise * xp.eye(x.shape[0], x))
        return xp.sum(xp.solve_lower(factor, y[:, None]) ** 2) / 2 + xp.sum(xp.log(xp.diagonal(factor)))

    draw = Draw("float64")
    x = draw.normal(points, dimensions)
    y = np.sin(x.sum(1)) + draw.normal(points, scale=0.3)
    return Workload(loss, [np.zeros(dimensions), np.array(0.0), np.array(-1.0)], [x, y])


def sparse_process(inducing=61):
    """The variational bound of a Gaussian process with inducing points, on batches."""

    def loss(xp, params, x, y):
        places, log_lengths, mean, spread, log_noise = params

        def kernel(a, b):
            a, b = a * xp.exp(-log_lengths), b * xp.exp(-log_lengths)
            return xp.exp(a @ b.T - xp.sum(a**2, 1)[:, None] / 2 - xp.sum(b**2, 1)[None, :] / 2)

        whitened = xp.solve_lower(xp.cholesky(kernel(places, places) + xp.eye(inducing, x) / 64), kernel(places, x))
        spread = xp.tril(spread)
        variance = 1 - xp.sum(whitened**2, 0) + xp.sum((spread.T @ whitened) ** 2, 0)
        misfit = xp.mean((y - mean @ whitened) ** 2 + variance) * xp.exp(-log_noise) + log_noise
        return misfit + (xp.sum(spread**2) + xp.sum(mean**2) - xp.sum(xp.log(xp.diagonal(spread) ** 2))) / 8192

    draw = Draw()
    x = draw.normal(9000, 5)
    params = [draw.normal(inducing, 5), draw.normal(5, scale=0.1), draw.normal(inducing, scale=0.1)]
    return Workload(
        loss, [*params, np.eye(inducing, dtype="float32"), draw.normal()], [x, np.sin(x.sum(1))], 300, "adam"
    )


def full_mixture(parts=7, dimensions=11):
    def loss(xp, params, x):
        means, roots, logits = params
        factors = xp.cholesky(xp.bmm(roots, xp.swap(roots)) + xp.eye(dimensions, x))
        z = xp.solve_lower(factors, x.T[None, :, :] - means[:, :, None])
        scales = xp.log_softmax(logits) - xp.sum(xp.log(xp.diagonal(factors)), 1)
        return -xp.mean(xp.logsumexp(scales[:, None] - xp.sum(z**2, 1) / 2, 0))

    draw = Draw()
    params = [draw.normal(parts, dimensions), draw.normal(parts, dimensions, dimensions, scale=0.2), draw.normal(parts)]
    return Workload(loss, params, [draw.normal(5000, dimensions)], 250, "adam")


def vector_kalman(states=6, seen=3):
    def loss(xp, params, y):
        move, noise, look = params

        def step(item, mean, covariance, _):
            mean, covariance = move @ mean, move @ covariance @ move.T + noise @ noise.T
            variance, surprise = look @ covariance @ look.T + xp.eye(seen, y), item - look @ mean
            gain = xp.solve(variance, look @ covariance).T
            term = xp.logdet(variance) + surprise @ xp.solve(variance, surprise)
            return [mean + gain @ surprise, covariance - gain @ variance @ gain.T, term]

        return xp.mean(xp.trace(step, y, [0 * move[0], noise @ noise.T, 0 * y[0, 0]])[2])

    draw = Draw("float64")
    params = [draw.normal(rows, states, scale=0.3) for rows in (states, states, seen)]
    return Workload(loss, params, [draw.normal(330, seen)])


def flow(dimensions=23, layers=4):
    """Invertible linear maps between elementwise bends."""

    def loss(xp, params, x):
        total = 0
        for w, bias in zip(params[::2], params[1::2]):
            x = x @ w + bias
            total = total + xp.logdet(w) + xp.mean(xp.sum(xp.log(2 - xp.tanh(x) ** 2), 1))
            x = x + xp.tanh(x)
        return xp.mean(xp.sum(x**2, 1)) / 2 - total

    draw = Draw()
    return Workload(loss, draw.layers(*[dimensions] * (layers + 1)), [draw.normal(4500, dimensions)], 90, "adam")


def completion(rows=83, columns=47):
    """Of a matrix with a penalty on its nuclear norm."""

    def loss(xp, params, y, is_seen):
        return xp.sum(is_seen * (params[0] - y) ** 2) + 3 * xp.sum(xp.singular_values(params[0]))

    draw = Draw("float64")
    data = [draw.normal(rows, 4) @ draw.normal(4, columns), 1.0 * (draw.normal(rows, columns) > 0)]
    return Workload(loss, [draw.normal(rows, columns)], data)


def error_ellipsoids():
    """A network that predicts a covariance of three outputs for each row."""

    def loss(xp, params, x, y):
        out = network(xp, params, x, xp.tanh)
        roots = out[:, 3:].reshape((-1, 3, 3))
        factors = xp.cholesky(xp.bmm(roots, xp.swap(roots)) + xp.eye(3, x))
        z = xp.solve_lower(factors, (y - out[:, :3])[:, :, None])
        return xp.mean(z**2) / 2 + xp.mean(xp.log(xp.diagonal(factors)))

    draw = Draw()
    return Workload(loss, draw.layers(9, 30, 12), [draw.normal(7000, 9), draw.normal(7000, 3)], 350, "adam")


def whitening(features=19):
    """Two views of the data are whitened by eigenvectors, and then made to agree."""

    def loss(xp, params, x, y):
        def white(h):
            values, vectors = xp.eigh(h.T @ h / 256 + xp.eye(features, h) / 16)
            return h @ ((vectors / xp.sqrt(values)) @ vectors.T)

        return xp.mean((white(xp.tanh(x @ params[0])) - white(xp.tanh(y @ params[1]))) ** 2)

    draw = Draw("float64")
    params = [draw.normal(size, features, scale=0.2) for size in (41, 33)]
    return Workload(loss, params, [draw.normal(5400, 41), draw.normal(5400, 33)], 270, "adam")


def textbook_process(points=310):
    """With an inverse and a determinant, as the formula is printed."""

    def loss(xp, params, x, y):
        kernel = xp.exp(params[0] - xp.exp(params[1]) * (x[:, None] - x[None, :]) ** 2)
        kernel = kernel + xp.exp(params[2]) * xp.eye(x.shape[0], x)
        return y @ xp.inv(kernel) @ y + xp.logdet(kernel)

    draw = Draw("float64")
    x = draw.normal(points)
    return Workload(loss, [draw.normal(scale=0.1) for _ in range(3)], [x, np.sin(3 * x) + draw.normal(points)])


def subspace(features=70, rank=21):
    def loss(xp, params, x):
        basis = xp.orthogonal(params[0])
        return xp.mean(abs(x - x @ basis @ basis.T))

    draw = Draw()
    return Workload(loss, [draw.normal(features, rank)], [draw.normal(3000, features)], 60, "adam")


def ridge_heads(shots=14):
    """Features for many small tasks, each of which is solved by ridge regression."""

    def loss(xp, params, x, y):
        h = xp.tanh(xp.project(x, params[0]))
        gram = xp.bmm(h, xp.swap(h))
        return xp.mean((xp.bmm(gram, xp.solve(gram + xp.eye(shots, x), y)) - y) ** 2)

    draw = Draw()
    data = [draw.normal(900, shots, 10), draw.normal(900, shots, 2)]
    return Workload(loss, [draw.normal(10, 27, scale=0.3)], data, 45, "adam")


def covariance_features(channels=6):
    """The logarithms of the eigenvalues of each example's covariance."""

    def loss(xp, params, x, y):
        h = xp.project(x, params[0])
        values = xp.eigh(xp.bmm(xp.swap(h), h) + xp.eye(channels, x))[0]
        return xp.mean((xp.log(values) @ params[1] - y) ** 2)

    draw = Draw()
    params = [draw.normal(13, channels, scale=0.3), draw.normal(channels, scale=0.3)]
    return Workload(loss, params, [draw.normal(2200, 25, 13), draw.normal(2200)], 110, "adam")


def wide_normal(dimensions=170):
    def loss(xp, params, x):
        factor = xp.tril(params[1])
        z = xp.solve_lower(factor, (x - params[0]).T)
        return xp.mean(xp.sum(z**2, 0)) / 2 + xp.sum(xp.log(xp.diagonal(factor)))

    draw = Draw()
    params = [draw.normal(dimensions), np.eye(dimensions, dtype="float32")]
    return Workload(loss, params, [draw.normal(4400, dimensions)], 440, "adam")


MATRICES = {
    "gp": gaussian_process,
    "large-gp": lambda: gaussian_process(937, 2),
    "sparse-gp": sparse_process,
    "full-mixture": full_mixture,
    "vector-kalman": vector_kalman,
    "flow": flow,
    "completion": completion,
    "ellipsoids": error_ellipsoids,
    "whitening": whitening,
}
MORE_MATRICES = {
    "small-gp": lambda: gaussian_process(35, 1),
    "textbook-gp": textbook_process,
    "subspace": subspace,
    "ridge-heads": ridge_heads,
    "covariances": covariance_features,
    "wide-normal": wide_normal,
    "wide-flow": lambda: flow(390, 2),
    "large-completion": lambda: completion(410, 230),
    "wide-whitening": lambda: whitening(150),
}
