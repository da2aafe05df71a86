"""Times the JAX engine beside PyTorch and hand-written JAX on a GPU, and writes the table.

    pip install '.[jax]' 'jax[cuda13]' optax torch && python benchmarks/gpu.py

Without a GPU, `--contenders minimize-jax jax-scan` compares the two on the CPU.
"""

import argparse
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

import run
import workloads

CONTENDERS = ["minimize-jax", "jax-scan", "jax-unrolled", "torch-gpu"]


def measure(workload, contender, seconds):
    """Yield, round after round, the seconds of one more update and those of a run without updates."""
    contender.train(workload, 1)
    one = contender.train(workload, 1)["seconds"]
    epochs = 2
    while (taken := contender.train(workload, epochs)["seconds"] - one) < seconds / 8:
        epochs *= 5
    epochs = max(2, round((epochs - 1) * seconds / taken))
    while True:
        short, long = (contender.train(workload, count) for count in (1, epochs))
        update = (long["seconds"] - short["seconds"]) / (long["updates"] - short["updates"])
        yield update, short["seconds"] - update * short["updates"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=[*workloads.ON_GPU], help="names from workloads.py")
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS, help="the first is compared with the others")
    parser.add_argument("--seconds", type=float, default=1, help="length of each timed run")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    run.ENVIRONMENT["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contenders share the GPU's memory.
    contenders = {name: run.Contender(sys.executable, name) for name in arguments.contenders}
    ours, *peers = contenders
    columns = ["workload", *(f"{name}, µs" for name in contenders), *(f"against {name}" for name in peers)]
    columns += ["set-up, ms", "first run, s", "losses"]
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    ratios = {name: [] for name in peers}
    for workload in arguments.workloads:
        with ThreadPoolExecutor() as pool:  # Only makes the data.
            list(pool.map(lambda each, workload=workload: each.load(workload), contenders.values()))
        first = [each.train(workload, 1)["seconds"] for each in contenders.values()]
        losses = [each.train(workload, 1, in_order=True)["loss"] for each in contenders.values()]
        timers = {name: measure(workload, each, arguments.seconds) for name, each in contenders.items()}
        rounds = [{name: next(timer) for name, timer in timers.items()} for _ in range(arguments.rounds)]
        times = {name: statistics.median(each[name][0] for each in rounds) for name in contenders}
        for name in peers:
            ratios[name].append(times[name] / times[ours])
        cells = [f"{1e6 * each:,.1f}" for each in times.values()] + [f"{each[-1]:.2f}x" for each in ratios.values()]
        cells.append(f"{1e3 * statistics.median(each[ours][1] for each in rounds):.0f}")
        cells += [", ".join(f"{each:.1f}" for each in first), ", ".join(f"{each:.4g}" for each in losses)]
        print(f"| {workload} | {' | '.join(cells)} |", flush=True)
    for name, values in ratios.items():
        print(f"Geometric mean against {name}: {statistics.geometric_mean(values):.2f}x")
    for each in contenders.values():
        each.process.communicate()


if __name__ == "__main__":
    main()
