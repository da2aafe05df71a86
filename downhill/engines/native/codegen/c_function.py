"""C functions over a pool of workspaces, with the signatures that nutpie calls from its threads."""

import math

from llvmlite import ir

from . import layout as at
from .driver import DriverFunction, Record
from .frame import Register
from .target import Target
from .vector import llvm_type

_WORD = llvm_type("int64")


def _claim(code: DriverFunction, pool: Record) -> Record:
    """The workspace that this thread had last, which is in its cache; or else the first that is free."""
    thread = code.call_python("PyThread_get_thread_ident", _WORD)  # It does not need the GIL.
    found, spins = Register(code, code.number(0)), Register(code, code.number(0))
    with code.repeat_while(lambda: found.get() == 0):
        with code.loop(0, pool[at.POOL_SIZE]) as number:
            entry = Record(code, pool.after(at.POOL_HEADER + number * at.ENTRY_WORDS))
            is_wanted = (found.get() == 0) & ((spins.get() > 0) | (entry.load_atomic(at.ENTRY_THREAD) == thread))
            with code.when(is_wanted), code.when(entry.swap_if(at.ENTRY_STATE, at.IDLE, at.TAKEN)):
                found.set(entry.address)
        code.spin(spins)
    entry = Record(code, found.get())
    with code.when(entry[at.ENTRY_THREAD] != thread):
        entry.store_atomic(at.ENTRY_THREAD, thread)
    return entry


def emit_c_function(name: str, is_density: bool, target: Target) -> str:
    """A density takes ``(count, point, gradient, density, pools)``, the other ``(_, count, point, values, pools)``."""
    code = DriverFunction(ir.Module(), name, 5, target)
    *arguments, pools = code.parameters
    count, point, values = arguments[:3] if is_density else arguments[1:]
    pool = Record(code, pools).follow(at.DENSITY_POOL if is_density else at.VALUES_POOL)
    entry = _claim(code, pool)
    code.copy_bytes(entry[at.ENTRY_POINT], point, arguments[0] * at.WORD)
    is_sound = Register(code, code.call_address(pool[at.POOL_DRIVER], entry[at.ENTRY_JOB], code.number(0)) != 0)
    code.copy_bytes(values, entry[at.ENTRY_VALUES], count * at.WORD)
    if is_density:
        code.copy_bytes(arguments[3], entry[at.ENTRY_DENSITY], code.number(at.WORD))
    entry.store_atomic(at.ENTRY_STATE, code.number(at.IDLE))
    for address, length in [(values, count), (arguments[3], 1)] if is_density else []:
        with code.loop(0, length) as place:
            is_sound.set(is_sound.get() & (abs(code.memory_at(address, "float64").load(place)) < math.inf))
    code.leave(is_sound.get().select(code.number(0), at.DIVERGENCE if is_density else at.FAILURE))
    return str(code.function.module)
