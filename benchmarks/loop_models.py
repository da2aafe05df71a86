"""Models with a loop. ``xp.trace(step, sequence, starts)`` gives each state after every step."""

import numpy as np
from parts import Draw, Workload


def lstm():
    def loss(xp, params, x, y):
        return xp.mean((xp.lstm(x, params[:4]) @ params[4] - y) ** 2)

    draw = Draw()
    params = [draw.normal(*shape, scale=0.1) for shape in [(256, 16), (256, 64), (256,), (256,), (64,)]]
    return Workload(loss, params, [draw.normal(3200, 20, 16), draw.normal(3200)], 32)


def last_of_lstm(xp, x, params):
    """The last output for sequences of shape (rows, steps, inputs), with PyTorch's layout of the weights."""
    w, u, *biases = params
    units = 64

    def step(item, output, cell):
        z = item @ w.T + output @ u.T + sum(biases)
        admit, keep, new, emit = (z[:, i * units : (i + 1) * units] for i in range(4))
        cell = xp.sigmoid(keep) * cell + xp.sigmoid(admit) * xp.tanh(new)
        return xp.sigmoid(emit) * xp.tanh(cell), cell

    return xp.recur(step, x, [xp.zeros((x.shape[0], units), x.dtype)] * 2)[0]


def elman():
    def loss(xp, params, x, y):
        w, u, bias, readout = params
        start = xp.zeros((x.shape[0], 16), x.dtype)
        (state,) = xp.recur(lambda item, state: [xp.tanh(item @ w + state @ u + bias)], x, [start])
        return xp.mean((state @ readout - y) ** 2)

    draw = Draw()
    params = [draw.normal(*shape, scale=0.2) for shape in [(4, 16), (16, 16), (16,), (16,)]]
    return Workload(loss, params, [draw.normal(160, 200, 4), draw.normal(160)], 8)


def garch(returns=2000):
    def loss(xp, params, r):
        level, reaction, persistence = (xp.exp(each) for each in params)
        (variance,) = xp.trace(lambda last, s: [level + reaction * last**2 + persistence * s], r[:-1], [xp.mean(r**2)])
        return xp.mean(xp.log(variance) + r[1:] ** 2 / variance)

    return Workload(loss, [np.array(np.log(each)) for each in (0.1, 0.1, 0.8)], [Draw("float64").normal(returns)])


def language_model(words=1500, inputs=100, units=200):
    """A GRU over embedded words, which predicts the next at each step."""

    def loss(xp, params, text, following):
        table, w, u, bias, readout = params

        def step(item, state):
            given, carried = item @ w + bias, state @ u
            reset, keep = (xp.sigmoid((given + carried)[:, i * units : (i + 1) * units]) for i in range(2))
            return [keep * state + (1 - keep) * xp.tanh(given[:, 2 * units :] + reset * carried[:, 2 * units :])]

        (states,) = xp.trace(step, table[text.T], [xp.zeros((text.shape[0], units), table.dtype)])
        return -xp.mean(xp.pick(xp.log_softmax(states.reshape((-1, units)) @ readout), following.T.flatten()))

    draw = Draw()
    shapes = [(words, inputs), (inputs, 3 * units), (units, 3 * units), (3 * units,), (units, words)]
    data = [draw.labels((400, 35), words) for _ in range(2)]
    return Workload(loss, [draw.normal(*shape, scale=0.05) for shape in shapes], data, 20, "adam")


def hidden_markov(states=5):
    def loss(xp, params, y):
        moves, means, log_scales = xp.log_softmax(params[0]), *params[1:]
        emitted = -0.5 * ((y[:, None] - means) / xp.exp(log_scales)) ** 2 - log_scales

        def step(item, belief):
            peak = xp.mean(belief)
            return [xp.logsumexp(belief[:, None] - peak + moves, 0) + peak + item]

        (beliefs,) = xp.trace(step, emitted[1:], [emitted[0]])
        peak = xp.mean(beliefs[-1])
        return -(xp.logsumexp(beliefs[-1] - peak, 0) + peak)

    draw = Draw("float64")
    return Workload(loss, [draw.normal(states, states), draw.normal(states), np.zeros(states)], [draw.normal(1300)])


def predators():
    """The Lotka-Volterra equations, by Runge and Kutta's method."""

    def loss(xp, params, seen):
        a, b, c, d = (xp.exp(params[0][i]) for i in range(4))

        def slope(prey, hunters):
            return prey * (a - b * hunters), hunters * (d * prey - c)

        def step(_, *now):
            slopes = [slope(*now)]
            for part in (0.01, 0.01, 0.02):
                slopes.append(slope(*(x + part * k for x, k in zip(now, slopes[-1]))))
            return [x + (k1 + 2 * k2 + 2 * k3 + k4) / 300 for x, k1, k2, k3, k4 in zip(now, *slopes)]

        prey, hunters = xp.trace(step, seen[:, 0], [xp.exp(params[1][i]) for i in range(2)])
        return xp.mean((prey - seen[:, 0]) ** 2 + (hunters - seen[:, 1]) ** 2)

    draw = Draw("float64")
    return Workload(loss, [draw.normal(4, scale=0.3), draw.normal(2, scale=0.3)], [1 + draw.normal(500, 2, scale=0.2)])


def kalman(size=3):
    def loss(xp, params, y):
        move, noise, look = params

        def step(seen, mean, covariance, _):
            mean, covariance = move @ mean, move @ covariance @ move.T + noise @ noise.T
            variance, surprise = look @ covariance @ look + 0.5, seen - look @ mean
            gain = covariance @ look / variance
            covariance = covariance - gain[:, None] * gain[None, :] * variance
            return [mean + gain * surprise, covariance, xp.log(variance) + surprise**2 / variance]

        return xp.mean(xp.trace(step, y, [0 * look, noise @ noise.T, 0 * y[0]])[2])

    draw = Draw("float64")
    return Workload(
        loss, [draw.normal(*shape, scale=0.4) for shape in [(size, size)] * 2 + [(size,)]], [draw.normal(750)]
    )


def smoothing(series=1100):
    """Holt's exponential smoothing of many series, each with its own rates."""

    def loss(xp, params, y):
        alpha, beta = (xp.sigmoid(each) for each in params)

        def step(seen, level, trend):
            new = alpha * seen + (1 - alpha) * (level + trend)
            return [new, beta * (new - level) + (1 - beta) * trend]

        level, trend = xp.trace(step, y[:-1], [y[0], 0 * y[0]])
        return xp.mean((level + trend - y[1:]) ** 2)

    draw = Draw()
    return Workload(loss, [draw.normal(series), draw.normal(series)], [draw.normal(120, series).cumsum(0)])


LOOPS = {
    "lstm": lstm,
    "elman": elman,
    "garch": garch,
    "language": language_model,
    "markov": hidden_markov,
    "predators": predators,
    "kalman": kalman,
    "smoothing": smoothing,
}
