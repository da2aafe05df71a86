"""CPUs to generate code for, besides this one."""

from dataclasses import replace

from downhill.compiler import program
from downhill.engines.native.codegen.target import Target, host_target
from downhill.engines.native.runtime import jit

HOST = host_target()
# The narrowest has the registers of ARM, so that its tiles are run on x86 too.
_NARROWER = [
    replace(HOST, cpu="x86-64-v2", features="", vector_bytes=16, registers=32),
    replace(HOST, cpu="x86-64-v3", features="", vector_bytes=32, registers=16),
]
# One for each width that this CPU can run, from the narrowest.
RUNNABLE = [*(each for each in _NARROWER if each.vector_bytes < HOST.vector_bytes), HOST]
FOREIGN = {
    "Apple silicon": Target("arm64-apple-darwin23.0.0", "apple-m1", "", 16, 32),
    "Intel Mac": Target("x86_64-apple-darwin23.0.0", "skylake", "", 32, 16),
    "Linux arm64": Target("aarch64-unknown-linux-gnu", "neoverse-n1", "", 16, 32),
    "Linux x86-64": Target("x86_64-unknown-linux-gnu", "x86-64", "", 16, 16),
    "Windows x64": Target("x86_64-pc-windows-msvc-elf", "znver4", "", 64, 32),  # The loader there wants ELF.
}


def generate_for(target, monkeypatch):
    monkeypatch.setattr(jit, "host_target", lambda: target)
    monkeypatch.setattr(program, "_programs", program.LRUCache(32))  # They keep the code that they have run.
