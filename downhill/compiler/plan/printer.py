"""Pretty-printer: a schedule as source for people to read."""

from .kernels import Code
from .schedule import Schedule


def listing(schedule: Schedule) -> str:
    names: dict[Code, str] = {}
    lines = ["def update():"]
    for sweep in schedule.parallel_loops:
        calls = [names.setdefault(call.code, f"kernel{len(names)}") for call in sweep.calls]
        if sweep.units == sweep.block:
            lines += [f"    {call}(0, {sweep.units})" for call in calls]
        else:
            lines.append(f"    for first, end in blocks({sweep.units}, size={sweep.block}, threads={sweep.tasks}):")
            lines += [f"        {call}(first, end)" for call in calls]
    for code, name in names.items():
        lines += ["", f"def {name}(first, end):", *(f"    {line}" for line in code.lines())]
    return "\n".join(lines)
