"""From LLVM text to machine code: as assembly, as an object file, or loaded into this process."""

import collections
import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Callable, Sequence

import llvmlite
import llvmlite.binding as binding

from signbit.compiler.codegen import code_cache
from signbit.compiler.codegen.ir import Function
from signbit.compiler.codegen.llvm_text import module_text
from signbit.compiler.codegen.targets import Target

_SPEED_LEVEL = 1

# LLVM's context is not thread-safe, and a fork in the middle of a compile would hang the child.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Library:
    """Machine code in this process, which lives as long as this object."""

    def __init__(self, text: str, functions: Sequence[Function], target: Target) -> None:
        exported = {function.name: function for function in functions if function.exported}
        chip = target.triple, target.cpu, target.features, target.abi
        key = f"{llvmlite.__version__} {binding.llvm_version_info} {_SPEED_LEVEL} {chip}\n{text}"
        code = code_cache.cached(key.encode(), lambda: object_file(text, target, "pic"))
        self._engine = link(code, target)
        self._signatures = {
            name: [
                ctypes.c_float if term.type.kind == "float" else ctypes.c_void_p
                for term in function.parameters
            ]
            for name, function in exported.items()
        }

    def function(self, name: str) -> Callable[..., None]:
        """An exported function, which takes addresses and numbers and runs without the GIL."""
        prototype = ctypes.CFUNCTYPE(None, *self._signatures[name])
        function = prototype(self._engine.get_function_address(name))
        function.library = self  # type: ignore[attr-defined]
        return function


_loaded: weakref.WeakValueDictionary[tuple[str, Target], Library] = weakref.WeakValueDictionary()
_recent: collections.deque[Library] = collections.deque(maxlen=16)


def load(functions: Sequence[Function], target: Target) -> Library:
    """Compile for this process, unless the same code is loaded already."""
    text = module_text(functions, target)
    with _lock:
        library = _loaded.get((text, target))
        if library is None:
            library = _loaded[text, target] = Library(text, functions, target)
            _recent.append(library)
        return library


def link(code: bytes, target: Target) -> binding.ExecutionEngine:
    """Put an object file into executable memory, with all its sections in one mapping.

    Code reaches its constants by offsets of at most 2 GiB (4 on AArch64). LLVM's own allocator maps
    each section apart, and aborts the process when a large array lies between two of them.
    llvmlite's allocator ("lmm") reserves one block for all, but only MCJIT can use it.
    """
    with _lock:
        binding.check_jit_execution()  # MCJIT would not report a system that forbids it
        empty = binding.parse_assembly(module_text([], target))
        # The engine frees its target machine, so it cannot share one.
        engine = binding.create_mcjit_compiler(empty, _new_machine(target, "pic"), use_lmm=True)
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return engine


def object_file(text: str, target: Target, relocation: str) -> bytes:
    """An object file, with "pic" or "static" relocation."""
    with _lock:
        machine = _machine(target, relocation)
        with _optimised(text, machine) as module:
            return machine.emit_object(module)


def section_sizes(code: bytes) -> dict[str, int]:
    """The bytes in each section of an object file."""
    with _lock, binding.ObjectFileRef.from_data(code) as file:
        return {(part.name() or b"").decode(): part.size() for part in file.sections()}


def assembly(text: str, target: Target, relocation: str = "pic") -> str:
    with _lock:
        machine = _machine(target, relocation)
        with _optimised(text, machine) as module:
            return machine.emit_assembly(module)


def _new_machine(target: Target, relocation: str) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=",".join(f"+{feature}" for feature in target.features),
        reloc=relocation,
        codemodel="small",
        abiname=target.abi,
    )


_machine = functools.cache(_new_machine)


def _optimised(text: str, machine: binding.TargetMachine) -> binding.ModuleRef:
    module = binding.parse_assembly(text)
    module.data_layout = str(machine.target_data)
    module.verify()
    # Kernels choose their own vectors and unrolling; LLVM's second guesses only cost compile time.
    options = binding.create_pipeline_tuning_options(speed_level=_SPEED_LEVEL)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    with binding.create_pass_builder(machine, options) as passes:
        passes.getModulePassManager().run(module, passes)
    return module
