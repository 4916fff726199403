"""From LLVM text to a function in this process.

It imports no torch and nothing of rlkit, so that it can run as a script: a process that starts at once, in
which code may crash. It then reads a pickled list of `run_on_copy`'s arguments, and writes the results.
"""

import ctypes
import pickle
import re
import sys
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

ENTRY = "step"
VERSION = f"llvmlite {llvmlite.__version__}, LLVM {llvm.llvm_version_info}"

Cpu = tuple[str, str, str]
"""LLVM's triple, and its name and features of the CPU."""
Slot = int | tuple[int, int]
"""A word of a step's table: its bits, or an address as the number of a block of memory and an offset."""


def _machine(cpu: Cpu) -> llvm.TargetMachine:
    triple, name, features = cpu
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    relocation = "static" if triple.startswith("x86") else "default"
    family = llvm.Target.from_triple(triple)
    return family.create_target_machine(name, features, opt=2, reloc=relocation, jit=True)


def machine_code(source: str, cpu: Cpu) -> bytes:
    # The source is already vectorised and in registers, so it goes straight to the code generator.
    machine = _machine(cpu)
    with llvm.parse_assembly(source) as module:
        module.triple, module.data_layout = cpu[0], str(machine.target_data)
        module.verify()
        return machine.emit_object(module)


def link(code: bytes, source: str, cpu: Cpu) -> Callable[[Any], None]:
    """The entry of the machine code of `source`. It takes the table."""
    # LLVM ends the process if it gets no executable memory, or misses a function.
    llvm.check_jit_execution()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(cpu))
    for name in re.findall(r"^declare \w+ @(\w+)\(", source, re.MULTILINE):
        if not llvm.address_of_symbol(name):
            raise OSError(f"the C library has no {name}")
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    if not (address := engine.get_function_address(ENTRY)):
        raise OSError("LLVM did not load the machine code")
    # A PYFUNCTYPE call keeps the GIL, and raises the Python error that the step has set, if any.
    function = ctypes.PYFUNCTYPE(None)(address)
    function.owns = engine  # type: ignore[attr-defined]
    return function


def resolve(slots: list[Slot], starts: list[int]) -> list[int]:
    return [slot if isinstance(slot, int) else starts[slot[0]] + slot[1] for slot in slots]


def run_on_copy(source: str, cpu: Cpu, slots: list[Slot], blocks: list[bytes]) -> list[bytes]:
    """What the blocks hold after one run."""
    memory = [ctypes.create_string_buffer(block, len(block)) for block in blocks]
    words = resolve(slots, [ctypes.addressof(block) for block in memory])
    link(machine_code(source, cpu), source, cpu)((ctypes.c_uint64 * len(words))(*words))
    return [block.raw for block in memory]


if __name__ == "__main__":
    pickle.dump([run_on_copy(*job) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
