"""All that needs llvmlite, which is slow to import."""

from __future__ import annotations

import functools
from typing import Any

from .errors import Unavailable
from .functions import ENTRY


@functools.cache
def _binding() -> Any:
    try:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
    except (ImportError, OSError, RuntimeError) as error:
        raise Unavailable(f"llvmlite cannot be loaded: {error}") from error
    return binding


@functools.cache
def host() -> tuple[str, str]:
    """The processor's name and features."""
    llvm = _binding()
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        return llvm.get_host_cpu_name(), ""


def _target_machine(**options: Any) -> Any:
    llvm = _binding()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*host(), opt=2, **options)


def object_file(text: str, *, for_llvm: bool) -> bytes:
    """The optimised machine code of a module, to be loaded by `load` or by our own linker."""
    llvm = _binding()
    placing = {"jit": True} if for_llvm else {"reloc": "pic", "codemodel": "small"}
    machine = _target_machine(**placing)
    head = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    with llvm.create_context() as context, llvm.parse_assembly(head + text, context) as module:
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = True
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)


def load(binary: bytes) -> tuple[int, object]:
    """The address of an object file's entry, and what keeps it in memory."""
    llvm = _binding()
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise Unavailable(f"executable memory is refused: {error}") from error
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(jit=True))
    engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
    engine.finalize_object()
    return engine.get_function_address(ENTRY), engine
