"""Times downhill beside its peers, and writes the table. It needs only Python, and sets up the rest.

    python benchmarks/run.py [--aesara-python python3.11] [--pytensor-python python3.12]

Aesara and PyTensor cannot share an environment, so each gets its own, as do JAX and PyTorch together.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
PACKAGES = {
    "aesara": ["-e", f"{ROOT}[dask]"],
    "pytensor": ["-e", f"{ROOT}[dask]", "pytensor-ml"],
    "peers": ["jax", "optax", "torch==2.13.0"],
}
OURS = ["aesara:minimize", "pytensor:minimize", "pytensor:iterate"]
PEERS = ["peers:jax-scan", "peers:jax-jit", "peers:torch"]
# The libraries' own back ends take up to a minute to compile the other families. optax updates a table whole.
FAMILY_PEERS = {
    "core": [*PEERS, "pytensor:pytensor-ml", "pytensor:function"],
    "further": [*PEERS, "pytensor:pytensor-ml"],
    "images": [*PEERS, "peers:torch-channels-last"],
    "tables": ["peers:torch"],
    "transformers": [*PEERS, "peers:torch-compile"],
}
OTHER_MEASURES = [("aesara", "overheads.py"), ("pytensor", "overheads.py"), ("pytensor", "cluster.py")]
SET_UPS_IN_A_RUN = 30  # A run is this much longer than its set-up and its two validations, at the least.
# These force a slower BLAS kernel on the peers.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}


def python_for(name, arguments):
    folder = Path(arguments.environments) / f".venv-bench-{name}"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        base = arguments.pytensor_python if name == "pytensor" else arguments.aesara_python
        subprocess.run([base, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES[name]], check=True)
        (folder / "ready").touch()
    return python


class Contender:
    def __init__(self, python, name):
        command = [python, "-W", "ignore", HERE / "contenders.py", name]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT
        )

    def train(self, workload, epochs, in_order=False):
        time.sleep(0.05)  # Lets the last contender's threads stop spinning.
        print(
            json.dumps({"workload": workload, "epochs": epochs, "in_order": in_order}),
            file=self.process.stdin,
            flush=True,
        )
        return json.loads(self.process.stdout.readline())

    def load(self, workload):
        self.train(workload, None)

    def epochs_for(self, workload, seconds):
        def best_time(epochs):  # Fresh memory can make one set-up ten times as slow as the next.
            return min(self.train(workload, epochs)["seconds"] for _ in range(2))

        self.train(workload, 1)  # Compiles.
        # Our runs are timed with their set-up, which for a large table must not pass for the time of their epochs.
        once, epochs = best_time(1), 2
        while (more := best_time(epochs) - once) < (least := max(seconds / 2, 2 * once)):
            epochs = max(epochs + 1, int(epochs * min(10, 1.4 * least / max(more, 1e-6))))
        each = more / (epochs - 1)
        return max(1, round(max(seconds, SET_UPS_IN_A_RUN * (once - each)) / each))


def measure(workload, contenders, arguments):
    """Median microseconds for an update, and the loss after the same few epochs, for each contender."""
    losses = {label: each.train(workload, 3, in_order=True)["loss"] for label, each in contenders.items()}
    epochs = {label: each.epochs_for(workload, arguments.seconds) for label, each in contenders.items()}
    times = {label: [] for label in contenders}
    for _ in range(arguments.rounds):
        for label, each in contenders.items():
            answer = each.train(workload, epochs[label])
            times[label].append(1e6 * answer["seconds"] / answer["updates"])
    return {label: statistics.median(values) for label, values in times.items()}, losses


def compare(workloads, peers, arguments):
    labels = arguments.ours + peers
    contenders = {label: Contender(python_for(label.split(":")[0], arguments), label.split(":")[1]) for label in labels}
    columns = ["workload", *labels, *(f"speed-up, {label}" for label in arguments.ours)]
    columns += ["loss differs by", "in optax"]  # Whose rprop applies each update one step late.
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    rows = []
    for workload in workloads:
        times, losses = measure(workload, contenders, arguments)
        fastest = min(times[label] for label in peers)
        rows.append((times, fastest))
        cells = [f"{times[label]:,.{0 if times[label] >= 100 else 1 if times[label] >= 2 else 2}f}" for label in labels]
        cells += [f"{fastest / times[label]:.1f}x" for label in arguments.ours]
        for is_optax in (False, True):
            gaps = [abs(losses[each] / losses[labels[0]] - 1) for each in labels if (":jax" in each) == is_optax]
            cells.append(f"{max(gaps, default=0):.1%}")
        print(f"| {workload} | {' | '.join(cells)} |", flush=True)
    print()
    for label in arguments.ours:
        against = {"the fastest peer": [fastest / times[label] for times, fastest in rows]}
        against |= {peer: [times[peer] / times[label] for times, _ in rows] for peer in peers}
        means = (f"{statistics.geometric_mean(ratios):.1f}x {peer}" for peer, ratios in against.items())
        print(f"Geometric mean for {label}: {', '.join(means)}", flush=True)
    for each in contenders.values():
        each.process.communicate()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help="workloads or families from workloads.py; all by default")
    parser.add_argument("--ours", nargs="+", default=OURS, metavar="ENVIRONMENT:CONTENDER")
    parser.add_argument("--peers", nargs="+", metavar="ENVIRONMENT:CONTENDER", help="by default, each family's")
    parser.add_argument("--seconds", type=float, default=1, help="length of each timed run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--aesara-python", default="python3.11")
    parser.add_argument("--pytensor-python", default="python3.12")
    parser.add_argument("--environments", default=ROOT, help="folder for the virtual environments")
    arguments = parser.parse_args()

    lister = "import json, workloads; print(json.dumps({name: [*each] for name, each in workloads.FAMILIES.items()}))"
    python = python_for(arguments.ours[0].split(":")[0], arguments)
    families = json.loads(subprocess.check_output([python, "-c", lister], cwd=HERE))
    if unknown := set(arguments.workloads).difference(families, *families.values()):
        parser.error(f"there is no workload or family {sorted(unknown)}")
    for family, workloads in families.items():
        is_whole = family in arguments.workloads or not arguments.workloads
        if chosen := [name for name in workloads if is_whole or name in arguments.workloads]:
            compare(chosen, arguments.peers or FAMILY_PEERS.get(family, PEERS), arguments)
    for name, script in [] if arguments.workloads else OTHER_MEASURES:
        environment = ENVIRONMENT | {"JAX_PYTHON": str(python_for("peers", arguments))}
        subprocess.run([python_for(name, arguments), HERE / script], env=environment, check=True)


if __name__ == "__main__":
    sys.exit(main())
