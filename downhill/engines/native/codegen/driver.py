"""The Numba function that runs update after update, and shares out their stages among threads.

It is compiled once for all models. Addresses are plain integers here, so the code needs nothing of Numba's
run time, and a process that finds it in the cache never imports Numba.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import int64, void
from numba.core import cgutils
from numba.extending import intrinsic

from ..runtime import layout as at

# A worker gives up its core between these spins, and goes back to sleep after about a millisecond of them.
_SPINS_BETWEEN_YIELDS = 2048
_IDLE_SPINS = 1024 * _SPINS_BETWEEN_YIELDS
_HEALTHY_BITS = 0x3FF0000000000000  # The float64 1.0

_WORD = ir.IntType(64)


def _cell(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [index])


@intrinsic
def peek(typing: Any, address: Any, index: Any) -> Any:
    return int64(int64, int64), lambda context, builder, types, args: builder.load(_cell(builder, *args))


@intrinsic
def poke(typing: Any, address: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, types: Any, args: Any) -> None:
        builder.store(args[2], _cell(builder, *args[:2]))

    return void(int64, int64, int64), generate


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, types: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, *(builder.inttoptr(each, cgutils.voidptr_t) for each in args[:2]), args[2], 1)

    return void(int64, int64, int64), generate


@intrinsic
def state_of(typing: Any, seat: Any) -> Any:
    def generate(context: Any, builder: Any, types: Any, args: Any) -> Any:
        return builder.load_atomic(_cell(builder, args[0], _WORD(at.SEAT_STATE)), "acquire", 8)

    return int64(int64), generate


@intrinsic
def set_state(typing: Any, seat: Any, state: Any) -> Any:
    def generate(context: Any, builder: Any, types: Any, args: Any) -> None:
        builder.store_atomic(args[1], _cell(builder, args[0], _WORD(at.SEAT_STATE)), "release", 8)

    return void(int64, int64), generate


@intrinsic
def claim(typing: Any, seat: Any) -> Any:
    def generate(context: Any, builder: Any, types: Any, args: Any) -> Any:
        cell = _cell(builder, args[0], _WORD(at.SEAT_STATE))
        swapped = builder.cmpxchg(cell, _WORD(at.OFFERED), _WORD(at.TAKEN), "acquire", "monotonic")
        return builder.extract_value(swapped, 1)

    return numba.boolean(int64), generate


@intrinsic
def yield_core(typing: Any) -> Any:
    def generate(context: Any, builder: Any, types: Any, args: Any) -> None:
        builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.IntType(32), []), "sched_yield"), []
        )

    return void(), generate


@intrinsic
def run_kernel(typing: Any, call: Any, slots: Any, first: Any, end: Any, task: Any, is_fresh: Any) -> Any:
    def generate(context: Any, builder: Any, types: Any, args: Any) -> Any:
        code = builder.load(_cell(builder, args[0], _WORD(at.CALL_CODE)))
        return builder.call(builder.inttoptr(code, ir.FunctionType(_WORD, [_WORD] * 6).as_pointer()), args)

    return int64(int64, int64, int64, int64, int64, int64), generate


_compile = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, error_model="numpy")


@_compile
def run_task(stage: int, slots: int, task: int) -> int:
    """Run every kernel of a stage on one task's blocks. Returns the number of a failed check, or zero."""
    start = peek(stage, at.STAGE_START) + task * peek(stage, at.STAGE_SPAN)
    stop = start + peek(stage, at.STAGE_SPAN)
    stop = stop if stop < peek(stage, at.STAGE_STOP) else peek(stage, at.STAGE_STOP)
    first = start
    while first < stop:
        end = first + peek(stage, at.STAGE_BLOCK)
        end = end if end < stop else stop
        call = stage + at.WORD * at.STAGE_HEADER
        while call < stage + at.WORD * peek(stage, at.STAGE_WORDS):
            error = run_kernel(call, slots, first, end, task, first == start)
            if error:
                return peek(call, at.CALL_FIRST_ERROR) + error
            call += at.WORD * peek(call, at.CALL_WORDS)
        first = end
    return 0


def drive(job: int, worker: int) -> int:
    """As worker 0, make a job's updates and return how many were finished. As another, serve a board."""
    seat_bytes = at.WORD * at.SEAT_WORDS
    if worker:
        seat, spins = job + worker * seat_bytes, 0
        while spins < _IDLE_SPINS:
            spins += 1
            if state_of(seat) == at.OFFERED and claim(seat):
                poke(seat, at.SEAT_ERROR, run_task(peek(seat, at.SEAT_STAGE), peek(seat, at.SEAT_SLOTS), worker))
                set_state(seat, at.IDLE)
                spins = 0
            elif not spins & (_SPINS_BETWEEN_YIELDS - 1):
                yield_core()
        return 0

    slots, starts, board = peek(job, at.JOB_SLOTS), peek(job, at.JOB_STARTS), peek(job, at.JOB_BOARD)
    movers = job + at.WORD * at.JOB_HEADER
    copy = peek(job, at.JOB_COPIES)
    while copy and peek(copy, at.COPY_SOURCE):
        copy_bytes(peek(copy, at.COPY_TARGET), peek(copy, at.COPY_SOURCE), peek(copy, at.COPY_BYTES))
        copy += at.WORD * at.COPY_WORDS
    update = error = 0
    while update < peek(job, at.JOB_UPDATES):
        row = peek(starts, update) if starts else 0
        mover = movers
        while mover < movers + at.WORD * at.MOVER_WORDS * peek(job, at.JOB_MOVERS):
            moved = row * peek(mover, at.MOVER_PER_ROW) + update * peek(mover, at.MOVER_PER_UPDATE)
            poke(slots, peek(mover, at.MOVER_SLOT), peek(mover, at.MOVER_BASE) + moved)
            mover += at.WORD * at.MOVER_WORDS
        stage = peek(job, at.JOB_SHORT_SCHEDULE if row > peek(job, at.JOB_LAST_FULL_START) else at.JOB_SCHEDULE)
        while peek(stage, at.STAGE_WORDS) and not error:
            # Tasks are fixed ranges with their own memory, so it does not matter who runs which.
            last_seat = seat = board + (peek(stage, at.STAGE_TASKS) - 1) * seat_bytes
            while seat > board:
                poke(seat, at.SEAT_STAGE, stage)
                poke(seat, at.SEAT_SLOTS, slots)
                set_state(seat, at.OFFERED)
                seat -= seat_bytes
            task = 0
            while seat <= last_seat:
                if seat == board or (state_of(seat) == at.OFFERED and claim(seat)):
                    failed = run_task(stage, slots, task)
                    if seat == board:
                        error = failed
                    else:
                        poke(seat, at.SEAT_ERROR, failed)
                        set_state(seat, at.IDLE)
                seat, task = seat + seat_bytes, task + 1
            seat, spins = board + seat_bytes, 0
            while seat <= last_seat:
                spins += 1
                if state_of(seat) == at.IDLE:
                    error = error if error else peek(seat, at.SEAT_ERROR)
                    seat += seat_bytes
                elif not spins & (_SPINS_BETWEEN_YIELDS - 1):
                    yield_core()
            stage += at.WORD * peek(stage, at.STAGE_WORDS)
        if error:
            break
        update += 1
        if peek(peek(slots, at.OUTPUT_SLOT), peek(job, at.JOB_HEALTH)) != _HEALTHY_BITS:
            error = at.UNHEALTHY
            break
    poke(job, at.JOB_ERROR, error)
    return update


def assembly(name: str) -> str:
    """The LLVM source of ``drive``, under the given name."""
    compiled = numba.cfunc(int64(int64, int64), _nrt=False, error_model="numpy")(drive)
    return compiled.inspect_llvm().replace(compiled.native_name, name)
