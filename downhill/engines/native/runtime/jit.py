"""Compiles kernels and the driver for this CPU, and loads them into the process."""

import ctypes
import functools
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from ....compiler.plan.kernels import Code
from ....helpers.interrupts import uninterrupted
from ....helpers.locks import building, compile_lock
from ..codegen import externals, layout
from ..codegen.target import Target, host_target
from . import cache
from .thread_pool import Driver

_addresses: dict[tuple[Target, str], int] = {}
_lapack_callers: set[int] = set()


class _Routine(NamedTuple):
    source: str
    kinds: tuple[str, ...]


class _CFunction(NamedTuple):
    is_density: bool


def _new_machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, codemodel="jitdefault", jit=True)


_machine = functools.cache(_new_machine)


@functools.cache
def _loader() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host_target()))


@functools.cache
def _toolchain() -> bytes:
    """A digest of all that machine code depends on, besides the target and the description of a kernel."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    package = Path(__file__).parents[3]
    for folder in ("compiler", "engines/native"):  # The first says what a description means.
        for source in sorted((package / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()


def object_code(assembly: str, target: Target) -> bytes:
    machine = _machine(target)
    module = llvm.parse_assembly(assembly)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Kernels are vectorized and unrolled as they are written.
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    for function in module.functions:
        if not function.is_declaration:  # The passes over whole modules take longer, and make kernels no faster.
            passes = llvm.create_pass_builder(machine, tuning)
            passes.getFunctionPassManager().run(function, passes)
    return machine.emit_object(module)


def _assembly(code: Code | _Routine | _CFunction | None, name: str, target: Target) -> str:
    from ..codegen import c_function, driver, emitters, routine  # A warm cache needs none.

    if isinstance(code, _CFunction):
        return c_function.emit_c_function(name, code.is_density, target)
    if isinstance(code, _Routine):
        return routine.emit_routine(*code, name)
    return driver.emit_driver(name, target) if code is None else emitters.emit(code, name, target)


def _symbol(key: tuple[Target, str]) -> str:
    return "downhill_" + hashlib.sha256(_toolchain() + repr(key).encode()).hexdigest()[:40]


def _load(kernel: Code | _Routine | _CFunction | None) -> int:
    """A kernel, or with None the driver."""
    key = (target := host_target()), repr(kernel)
    if key not in _addresses:
        # LLVM must not be left with half a kernel, and its objects' finalizers would swallow a KeyboardInterrupt.
        with building(), uninterrupted():
            if key not in _addresses:
                name = _symbol(key)
                code = cache.fetch(name, lambda: object_code(_assembly(kernel, name, target), target))
                needed = dict(externals.needed_by(code))
                for symbol, address in needed.items():
                    llvm.add_symbol(symbol, address)
                loader = _loader()
                loader.add_object_file(llvm.ObjectFileRef.from_data(code))
                loader.finalize_object()
                entry = loader.get_function_address(name)
                if any(symbol.startswith(externals.LAPACK_PREFIX) for symbol in needed):
                    _lapack_callers.add(entry)
                _addresses[key] = entry  # Last, since other threads read it without the lock.
    return _addresses[key]


def kernel_address(code: Code) -> int:
    return _load(code)


def routine_address(source: str, kinds: tuple[str, ...]) -> int:
    return _load(_Routine(source, kinds))


def c_function_address(is_density: bool) -> int:
    return _load(_CFunction(is_density))


def calls_lapack(address: int) -> bool:
    """Whether the machine code of the kernel at this address refers to a routine of LAPACK."""
    return address in _lapack_callers


@functools.cache
def driver_function() -> Driver:
    """The driver, as a function that releases the GIL."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(_load(None))


@functools.cache
def pointer_code() -> int:
    """The address of the function that sets a table of pointers."""
    _load(None)
    with compile_lock:
        return _loader().get_function_address(_symbol((host_target(), repr(None))) + layout.POINTER_SUFFIX)
