"""From a program to something that Python can call."""

import ctypes
from collections.abc import Callable
from functools import partial

import llvmlite
import llvmlite.binding as llvm

from rlkit.backends.native.cache import cached
from rlkit.backends.native.program import ENTRY, Program
from rlkit.backends.native.target import Target, host


def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    family = llvm.Target.from_triple(target.triple)
    relocation = "static" if target.triple.startswith("x86") else "default"
    return family.create_target_machine(target.cpu, target.features, opt=2, reloc=relocation, jit=True)


def machine_code(source: str, target: Target) -> bytes:
    # The source is already vectorised and in registers, so it goes straight to the code generator.
    machine = _machine(target)
    with llvm.parse_assembly(source) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        return machine.emit_object(module)


def load(program: Program) -> Callable[[], None]:
    key = f"{host()} {llvmlite.__version__} {llvm.llvm_version_info}\n{program.source}"
    code = cached(key, partial(machine_code, program.source, host()))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(host()))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    # A PYFUNCTYPE call raises the Python error that the step has set, if any.
    function = ctypes.PYFUNCTYPE(None)(engine.get_function_address(ENTRY))
    run = partial(function, ctypes.byref(program.table.words))
    run.owns = engine, program  # type: ignore[attr-defined]
    return run
