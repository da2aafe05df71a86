"""Times nutpie on downhill.compile_pymc_model beside its own back end, and ADVI in the mode beside its default.

Each runs in a new process, with empty caches and then with warm ones. The clock runs from a built model to four
chains of 1,000 draws, or to 10,000 steps of ADVI. With --results, what the file has is not measured again.
"""

import ctypes
import json
import statistics
from pathlib import Path
from time import perf_counter

import click
import numpy as np
import nutpie
import pymc as pm
from posteriors import MODELS, cold_and_warm

import downhill

COMPILERS = {"downhill": downhill.compile_pymc_model, "numba": nutpie.compile_pymc_model}
NOT_FOR_ADVI = ["censored_gamma"]  # It ends in NaN on either back end.


def gradient_seconds(compiled, point):
    """Of the C function that the sampler calls, less the cost of ctypes."""
    bound = compiled._for_threads(1) if hasattr(compiled, "_for_threads") else compiled
    arrays = point, np.empty_like(point), np.empty(1), bound.user_data
    arguments = [ctypes.c_int64(each) for each in (len(point), *(array.ctypes.data for array in arrays))]

    def fastest(function):
        times = []
        for _ in range(30):
            started = perf_counter()
            for _ in range(20):
                function(*arguments)
            times.append((perf_counter() - started) / 20)
        return min(times)

    kind = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)
    idle = kind(("PyThread_get_thread_ident", ctypes.pythonapi))
    return fastest(kind(bound.compiled_logp_func.address)) - fastest(idle)


def sample(model, side):
    started = perf_counter()
    compiled = COMPILERS[side](model)
    trace = nutpie.sample(compiled, chains=4, seed=0, progress_bar=False)
    seconds = perf_counter() - started
    draws = np.dstack([trace.posterior[each.name].values.reshape(4, 1000, -1) for each in model.free_RVs])
    start = model.initial_point(0)
    point = np.concatenate([start[each.name] for each in model.value_vars], axis=None)
    moments = {"means": draws.mean(axis=(0, 1)).tolist(), "deviations": draws.std(axis=(0, 1)).tolist()}
    return {"seconds": seconds, "gradient": gradient_seconds(compiled, point), **moments}


def advi(model, side):
    started, backend = perf_counter(), "DOWNHILL" if side == "downhill" else None
    found = pm.fit(10_000, model=model, backend=backend, random_seed=0, progressbar=False)
    return {"seconds": perf_counter() - started, "means": found.mean.eval(mode="DOWNHILL").tolist()} | {
        "deviations": found.std.eval(mode="DOWNHILL").tolist()
    }


def row(name, ours, theirs):
    """Its line of the table, and by what factors ours is sooner."""
    pairs = [(a["seconds"], b["seconds"]) for a, b in zip(ours, theirs)]
    cells = [f"{each:.1f} s" for pair in pairs for each in pair]
    if "gradient" in ours[0]:
        pairs.append([min(run["gradient"] for run in side) for side in (ours, theirs)])
        cells += [f"{each * 1e6:.1f} µs" for each in pairs[-1]]
    gap = max(abs(np.subtract(ours[0]["means"], theirs[0]["means"])) / theirs[0]["deviations"])
    return f"| {name} | {' | '.join(cells)} | {gap:.2f} |", [b / a for a, b in pairs]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MODELS)))
@click.option("--advi", "is_advi", is_flag=True, help="Time pm.fit, and not nutpie.")
@click.option("--results", type=click.Path(path_type=Path), help="A JSON file that keeps what has been measured.")
@click.option("--measure", "side", type=click.Choice(list(COMPILERS)), help="Only time this one, in this process.")
def main(names, is_advi, results, side):
    if side:
        with pm.Model() as model:
            MODELS[names[0]](np.random.default_rng(0))
        click.echo(json.dumps((advi if is_advi else sample)(model, side)))
        return
    kept = json.loads(results.read_text()) if results and results.exists() else {}
    columns = ["cold", "warm"] + ["gradient"] * (not is_advi)
    titles = ["Model", *(f"{side}, {column}" for column in columns for side in COMPILERS), "Largest gap, in deviations"]
    click.echo(f"| {' | '.join(titles)} |\n" + "|---" * len(titles) + "|")
    ratios = []
    for name in names or [each for each in MODELS if not (is_advi and each in NOT_FOR_ADVI)]:
        commands = [[name, "--measure", each] + ["--advi"] * is_advi for each in COMPILERS]
        for command in commands:
            if " ".join(command) not in kept:
                kept[" ".join(command)] = cold_and_warm(__file__, *command)
                if results:
                    results.write_text(json.dumps(kept))
        line, factors = row(name, *(kept[" ".join(each)] for each in commands))
        ratios.append(factors)
        click.echo(line)
    for column, factors in zip(columns, zip(*ratios)):
        click.echo(
            f"{column}: {statistics.geometric_mean(factors):.1f}x as a geometric mean, and at least {min(factors):.1f}x"
        )


if __name__ == "__main__":
    main()
