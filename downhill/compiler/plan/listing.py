"""Writes out a schedule as source for people to read."""

from collections.abc import Iterator, Sequence

from .kernels import Code, Instruction, Length, Loop, Product, Ref
from .schedule import Schedule


def listing(schedule: Schedule) -> str:
    names: dict[Code, str] = {}
    lines = ["def update():"]
    for _, units, block, tasks, codes in schedule.outline:
        calls = [names.setdefault(code, f"kernel{len(names)}") for code in codes]
        if units == block:
            lines += [f"    {call}(0, {units})" for call in calls]
        else:
            lines.append(f"    for first, end in blocks({units}, size={block}, threads={tasks}):")
            lines += [f"        {call}(first, end)" for call in calls]
    for code, name in names.items():
        lines += ["", f"def {name}(first, end):", *(f"    {line}" for line in _body(code))]
    return "\n".join(lines)


def _body(code: Code) -> Iterator[str]:
    if isinstance(code, Product):
        shapes = f"({code.rows}, {code.depth}) @ ({code.depth}, {code.columns})"
        yield f"b2 = b0 @ b1  # {code.dtype} {shapes}, with strides {code.a.strides} and {code.b.strides}"
    elif not isinstance(code, Loop):
        yield f"b4 = csr(b0, b1, b2){'.T' * code.is_transposed} @ b3  # {code.dtype}, {code.columns} columns"
    else:
        ranges = [] if code.is_scalar else ["first, end", *code.inner]
        for depth, bounds in enumerate(ranges):
            yield f"{'    ' * depth}for i{depth} in {'lanes' if depth == len(ranges) - 1 else 'range'}({bounds}):"
        for number, instruction in enumerate(code.body):
            yield "    " * len(ranges) + _statement(number, instruction, len(code.inner) + 1)


def _element(ref: Ref, loops: int, indices: Sequence[int]) -> str:
    starts = {axis: start for axis, start, _ in ref.window}
    counters = [f"(i{axis} - {starts[axis]})" if starts.get(axis) else f"i{axis}" for axis in range(loops)]
    factors = zip([*counters, *(f"v{index}" for index in indices)], ref.strides)
    terms: list[Length] = [ref.offset] if ref.offset else []
    terms += [counter if stride == 1 else f"{counter} * {stride}" for counter, stride in factors if stride]
    place = " + ".join(map(str, terms)) or "0"
    return place if ref.buffer is None else f"b{ref.buffer}[{place}]"


def _statement(number: int, instruction: Instruction, loops: int) -> str:
    op, dtype, args, ref, detail = instruction
    values = [f"v{arg}" for arg in args]
    if op == "check":
        return f"assert {values[0]}"
    if ref is None:
        return f"v{number}: {dtype} = {detail if op in ('literal', 'size') else op + '(' + ', '.join(values) + ')'}"
    if op in ("load", "within"):
        value = values[0] if op == "within" else _element(ref, loops, () if ref.window else args)
        inside = " and ".join(f"0 <= i{axis} - {start} < {length}" for axis, start, length in ref.window)
        return f"v{number}: {dtype} = {value}" + (f" if {inside} else {values[-1]}" if inside else "")
    element = _element(ref, loops, args[1:])
    if op == "store" or detail[0] == "set":
        return f"{element} = {values[0]}"
    return f"{element} = {detail[0]}({f'previous(i{detail[1]})' if op == 'cumulate' else element}, {values[0]})"
