"""The driver: the emitted function that runs update after update, and shares out their stages among threads.

It is the same for all models. Each function here that takes ``code`` first writes one part of it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from ....compiler.ir.nodes import OUTPUT_SLOT
from . import layout as at
from .frame import FunctionBuilder, Register
from .target import Target
from .vector import INT32, Value, declared, llvm_type

# A worker gives up its core between these spins, and goes back to sleep after about a millisecond of them.
_SPINS_BETWEEN_YIELDS = 64
_IDLE_SPINS = 768 * _SPINS_BETWEEN_YIELDS
_HEALTHY_BITS = 0x3FF0000000000000  # The float64 1.0
_PY_BUFFER_START, _PY_BUFFER_BYTES, _PY_BUFFER_WORDS = 0, 2, 10  # Of a Py_buffer, which is in Python's stable ABI.

_WORD = llvm_type("int64")


class Record:
    """The words at an address, which indexing reads and writes."""

    def __init__(self, code: FunctionBuilder, address: Value) -> None:
        self.code, self.address, self._words = code, address, code.memory_at(address, "int64")

    def __getitem__(self, index: Value | int) -> Value:
        return self._words.load(index)

    def __setitem__(self, index: Value | int, word: Value) -> None:
        self._words.store(index, word)

    def after(self, words: Value | int) -> Value:
        return self.address + words * at.WORD

    def follow(self, index: Value | int) -> "Record":
        return Record(self.code, self[index])

    def load_atomic(self, index: int) -> Value:
        return self.address.like(self.code.builder.load_atomic(self._pointer(index), "acquire", at.WORD))

    def store_atomic(self, index: int, word: Value) -> None:
        self.code.builder.store_atomic(word.llvm, self._pointer(index), "release", at.WORD)

    def swap_if(self, index: int, old: int, new: int) -> Value:
        """Compare and swap: whether this thread is the one that made the change."""
        swapped = self.code.builder.cmpxchg(self._pointer(index), _WORD(old), _WORD(new), "acquire", "monotonic")
        return self.address.like(self.code.builder.extract_value(swapped, 1), "bool")

    def _pointer(self, index: int) -> Any:
        return self.code.builder.inttoptr(self.after(index).llvm, _WORD.as_pointer())


def _word(arg: Record | Value) -> Value:
    return arg.address if isinstance(arg, Record) else arg


class _Mailbox(Record):
    """A task's place on the board. Its state is atomic, and hands the other words from thread to thread."""

    def __init__(self, board: Record, task: Value) -> None:
        super().__init__(board.code, board.after(task * at.SEAT_WORDS))

    def state(self) -> Value:
        return self.load_atomic(at.SEAT_STATE)

    def set_state(self, state: int) -> None:
        self.store_atomic(at.SEAT_STATE, self.code.number(state))

    def claim(self) -> Value:
        """Whether this thread is the one that gets the task on offer."""
        return self.swap_if(at.SEAT_STATE, at.OFFERED, at.TAKEN)


class DriverFunction(FunctionBuilder):
    """One function of the driver."""

    def __init__(self, module: ir.Module, name: str, parameters: int, target: Target) -> None:
        super().__init__(module, name, parameters)
        self._target = target

    def call(self, write: Callable[..., Value | int], *args: Any) -> Value:
        """Call the part that ``write`` writes, with values and records."""
        module = self.function.module
        if write.__name__ not in module.globals:
            part = DriverFunction(module, write.__name__, len(args), self._target)
            part.function.linkage = "internal"
            pairs = zip(args, part.parameters)
            part.leave(write(part, *(Record(part, word) if isinstance(arg, Record) else word for arg, word in pairs)))
        return self.call_function(module.globals[write.__name__], list(map(_word, args)))

    def call_address(self, address: Value, *args: Any) -> Value:
        return super().call_address(address, *map(_word, args))

    @contextmanager
    def records(
        self, first: Value, is_one: Callable[[Record], Value], words: Callable[[Record], Value | int]
    ) -> Iterator[Record]:
        """A loop over records that lie end to end."""
        address = Register(self, first)
        with self.repeat_while(lambda: is_one(Record(self, address.get()))):
            record = Record(self, address.get())
            yield record
            address.set(record.after(words(record)))

    def call_python(self, name: str, result: ir.Type, *args: Value) -> Value:
        """Call a function of Python's C API."""
        returned = declared(self.builder, name, result, [each.llvm for each in args])
        return Value(self.builder, returned, "int32" if result == INT32 else "int64")

    def stack_words(self, count: int) -> Value:
        with self.at_entry():
            room = self.builder.alloca(_WORD, count)
        return Value(self.builder, self.builder.ptrtoint(room, _WORD), "int64")

    def copy_bytes(self, target: Value, source: Value, count: Value) -> None:
        ends = [self.builder.inttoptr(each.llvm, ir.PointerType()) for each in (target, source)]
        declared(self.builder, "llvm.memcpy.p0.p0.i64", ir.VoidType(), [*ends, count.llvm, llvm_type("bool")(0)])

    def spin(self, spins: Register) -> None:
        """Pause for one turn of a wait, which spares a sibling thread. Now and then let another have the core."""
        if self._target.triple.startswith("x86"):
            declared(self.builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
        elif self._target.triple.startswith(("aarch64", "arm64")):  # Its `yield` does nothing on most cores.
            declared(self.builder, "llvm.aarch64.isb", ir.VoidType(), [INT32(15)])
        spins.set(spins.get() + 1)
        with self.when((spins.get() & (_SPINS_BETWEEN_YIELDS - 1)) == 0, likely=False):
            declared(self.builder, "SwitchToThread" if "windows" in self._target.triple else "sched_yield", INT32, [])


def _run_task(code: DriverFunction, stage: Record, slots: Record, task: Value) -> int:
    """Run every kernel of a stage on one task's blocks. Returns the number of a failed check, or zero."""
    span, block = stage[at.STAGE_SPAN], stage[at.STAGE_BLOCK]
    start = stage[at.STAGE_START] + task * span
    stop = (start + span).intrinsic("smin", stage[at.STAGE_STOP])
    calls, calls_end = stage.after(at.STAGE_HEADER), stage.after(stage[at.STAGE_WORDS])
    with code.loop(start, stop, block) as first:
        end, is_fresh = (first + block).intrinsic("smin", stop), (first == start).cast("int64")
        with code.records(calls, lambda call: call.address < calls_end, lambda call: call[at.CALL_WORDS]) as call:
            error = code.call_address(call[at.CALL_CODE], call, slots, first, end, task, is_fresh)
            with code.when(error != 0, likely=False):
                code.leave(call[at.CALL_FIRST_ERROR] + error)
    return 0


@contextmanager
def _taking(code: DriverFunction, seat: _Mailbox, task: Value) -> Iterator[None]:
    """Run a task if it is on offer and no other thread gets it first; and then the body."""
    with code.when(seat.state() == at.OFFERED), code.when(seat.claim()):
        seat[at.SEAT_ERROR] = code.call(_run_task, seat.follow(at.SEAT_STAGE), seat.follow(at.SEAT_SLOTS), task)
        seat.set_state(at.IDLE)
        yield


def _serve(code: DriverFunction, board: Record, task: Value) -> int:
    """Take the tasks that come to one seat, until none has come for a while."""
    seat, spins = _Mailbox(board, task), Register(code, code.number(0))
    with code.repeat_while(lambda: spins.get() < _IDLE_SPINS):
        code.spin(spins)
        with _taking(code, seat, task):
            spins.set(code.number(0))
    return 0


def _run_stage(code: DriverFunction, stage: Record, slots: Record, board: Record) -> Value:
    """Tasks are fixed ranges with their own memory, so it does not matter who runs which. The first error counts."""
    tasks = stage[at.STAGE_TASKS]
    with code.loop(1, tasks) as task:
        seat = _Mailbox(board, task)
        seat[at.SEAT_STAGE], seat[at.SEAT_SLOTS] = stage.address, slots.address
        seat.set_state(at.OFFERED)
    error = Register(code, code.call(_run_task, stage, slots, code.number(0)))
    with code.loop(1, tasks) as task, _taking(code, _Mailbox(board, task), task):
        pass
    with code.loop(1, tasks) as task:
        seat, spins = _Mailbox(board, task), Register(code, code.number(0))
        with code.repeat_while(lambda: seat.state() != at.IDLE):
            code.spin(spins)
        error.set((error.get() != 0).select(error.get(), seat[at.SEAT_ERROR]))
    return error.get()


def _make_copies(code: DriverFunction, first: Value) -> None:
    with (
        code.when(first != 0),
        code.records(first, lambda copy: copy[at.COPY_SOURCE] != 0, lambda _: at.COPY_WORDS) as copy,
    ):
        code.copy_bytes(copy[at.COPY_TARGET], copy[at.COPY_SOURCE], copy[at.COPY_BYTES])


def _first_row(code: DriverFunction, starts: Record, update: Value) -> Value:
    row = Register(code, code.number(0))
    with code.when(starts.address != 0):
        row.set(starts[update])
    return row.get()


def _move_slots(code: DriverFunction, job: Record, slots: Record, row: Value, update: Value) -> None:
    with code.loop(0, job[at.JOB_MOVERS]) as number:
        mover = Record(code, job.after(at.JOB_HEADER + number * at.MOVER_WORDS))
        moved = row * mover[at.MOVER_PER_ROW] + update * mover[at.MOVER_PER_UPDATE]
        slots[mover[at.MOVER_SLOT]] = mover[at.MOVER_BASE] + moved


def _run_job(code: DriverFunction, job: Record) -> Value:
    """Make a job's updates. Returns how many were finished, and leaves in the job what stopped the rest."""

    def stop_if(condition: Value, error: Value, finished: Value) -> None:
        with code.when(condition, likely=False):
            job[at.JOB_ERROR] = error
            code.leave(finished)

    slots, starts, board = (job.follow(field) for field in (at.JOB_SLOTS, at.JOB_STARTS, at.JOB_BOARD))
    job[at.JOB_ERROR] = code.number(0)
    _make_copies(code, job[at.JOB_COPIES])
    with code.loop(0, job[at.JOB_UPDATES]) as update:
        row = _first_row(code, starts, update)
        _move_slots(code, job, slots, row, update)
        stages = (row > job[at.JOB_LAST_FULL_START]).select(job[at.JOB_SHORT_SCHEDULE], job[at.JOB_SCHEDULE])
        with code.records(stages, lambda each: each[at.STAGE_WORDS] != 0, lambda each: each[at.STAGE_WORDS]) as stage:
            error = _run_stage(code, stage, slots, board)
            stop_if(error != 0, error, update)
        health = slots.follow(OUTPUT_SLOT)[job[at.JOB_HEALTH]]
        stop_if(health != _HEALTHY_BITS, code.number(at.UNHEALTHY), update + 1)
        job[at.JOB_FINISHED] = job[at.JOB_FINISHED] + 1
    return job[at.JOB_UPDATES]


def _overlaps(code: DriverFunction, spans: Value, start: Value, count: Value) -> int:
    with (
        code.when((spans != 0) & (count > 0)),
        code.records(spans, lambda span: span[at.SPAN_SLOT] != 0, lambda _: at.SPAN_WORDS) as span,
    ):
        other = span.follow(at.SPAN_SLOT)[0]
        with code.when((start < other + span[at.SPAN_BYTES]) & (other < start + count), likely=False):
            code.leave(1)
    return 0


def _point(code: DriverFunction, table_bytes: Value, arrays: Value) -> Value:
    """Set the words of a table of pointers to the addresses of a list of arrays; say whether any overlaps a span.

    It is a built-in function of Python's, whose buffer protocol refuses all but contiguous memory.
    """
    table = Record(code, code.call_python("PyBytes_AsString", _WORD, table_bytes))
    view, overlaps = Record(code, code.stack_words(_PY_BUFFER_WORDS)), Register(code, code.number(0))
    count = code.call_python("PyList_Size", _WORD, arrays)
    with code.when(count < 0, likely=False):
        code.leave(0)
    with code.loop(0, count.intrinsic("smin", table[at.POINTER_COUNT])) as place:
        array = code.call_python("PyList_GetItem", _WORD, arrays, place)
        status = code.call_python("PyObject_GetBuffer", INT32, array, view.address, code.number(0, "int32"))
        with code.when(status != 0, likely=False):
            code.leave(0)
        table.follow(at.POINTER_HEADER + place)[0] = start = view[_PY_BUFFER_START]
        overlaps.set(overlaps.get() | code.call(_overlaps, table[at.POINTER_SPANS], start, view[_PY_BUFFER_BYTES]))
        code.call_python("PyBuffer_Release", ir.VoidType(), view.address)
    return code.call_python("PyBool_FromLong", _WORD, overlaps.get())


def emit_driver(name: str, target: Target) -> str:
    """The function takes an address and a worker. Worker 0 runs the job there; another serves the board there.

    Beside it is the function that sets a table of pointers.
    """
    code = DriverFunction(ir.Module(), name, 2, target)
    address, worker = code.parameters
    with code.when(worker != 0):
        code.leave(code.call(_serve, Record(code, address), worker))
    code.leave(code.call(_run_job, Record(code, address)))
    pointer = DriverFunction(code.function.module, name + at.POINTER_SUFFIX, 2, target)
    pointer.leave(_point(pointer, *pointer.parameters))
    return str(code.function.module)
