"""From LLVM text to a function in this process.

It imports no torch and nothing of rlkit, so that it can run as a script: a process that starts at once, in
which code may crash. It then reads a pickled list of `run_on_copy`'s arguments, and writes the results.
"""

import ctypes
import pickle
import re
import struct
import sys
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

ENTRY = "step"
VERSION = f"llvmlite {llvmlite.__version__}, LLVM {llvm.llvm_version_info}"
# The entry is a built-in function of Python's, which is much quicker to call than one of ctypes. It
# keeps the GIL. Its `self` is a `bytes` with three addresses: the table's, None's and that of Py_NewRef.
FIND_TABLE = f"""%given = getelementptr i8, ptr %self, i64 {bytes.__basicsize__ - 1}
%addresses = load [3 x ptr], ptr %given
%table = extractvalue [3 x ptr] %addresses, 0"""
RETURN_NONE = """%none = extractvalue [3 x ptr] %addresses, 1
%new_reference = extractvalue [3 x ptr] %addresses, 2
%result = call ptr %new_reference(ptr %none)
ret ptr %result"""
_NAME, _TAKES_NO_ARGUMENTS = ENTRY.encode(), 4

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


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_void_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_void_p),
    )


class Entry:
    """The machine code of `source`, loaded."""

    def __init__(self, code: bytes, source: str, cpu: Cpu) -> None:
        # LLVM ends the process if it gets no executable memory, or misses a function.
        llvm.check_jit_execution()
        self._engine = engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(cpu))
        for name in re.findall(r"^declare \w+ @(\w+)\(", source, re.MULTILINE):
            if not llvm.address_of_symbol(name):
                raise OSError(f"the C library has no {name}")
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        if not (address := engine.get_function_address(ENTRY)):
            raise OSError("LLVM did not load the machine code")
        # Python reads it as it frees a function, when a collection may have cleared anything but bytes.
        name_address = id(_NAME) + bytes.__basicsize__ - 1
        self._definition = bytes(_MethodDefinition(name_address, address, _TAKES_NO_ARGUMENTS, None))

    def bound_to(self, table: Any, owner: object = None) -> Callable[[], None]:
        """A function that runs the code on `table`, and keeps `owner` alive."""
        new_reference = ctypes.cast(ctypes.pythonapi.Py_NewRef, ctypes.c_void_p).value
        addresses = struct.pack("3P", ctypes.addressof(table), id(None), new_reference)
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.py_object)
        new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
        return new_function(self._definition, addresses, (self._definition, self, table, owner))


def resolve(slots: list[Slot], starts: list[int]) -> list[int]:
    return [slot if isinstance(slot, int) else starts[slot[0]] + slot[1] for slot in slots]


def run_on_copy(source: str, cpu: Cpu, slots: list[Slot], blocks: list[bytes]) -> list[bytes]:
    """What the blocks hold after one run."""
    memory = [ctypes.create_string_buffer(block, len(block)) for block in blocks]
    words = resolve(slots, [ctypes.addressof(block) for block in memory])
    run = Entry(machine_code(source, cpu), source, cpu).bound_to((ctypes.c_uint64 * len(words))(*words))
    # Through ctypes, which on Windows makes a crash an error, where the system would offer a debugger.
    ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyObject_CallNoArgs", ctypes.pythonapi))(run)
    return [block.raw for block in memory]


if __name__ == "__main__":
    pickle.dump([run_on_copy(*job) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
