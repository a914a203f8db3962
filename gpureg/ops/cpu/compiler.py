"""How Python functions become CPU kernels."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload, register_jitable

from gpureg.ops import structures
from gpureg.ops.dispatch import IMPORTED_AT
from gpureg.ops.primitives import SCALAR_FORMS

# Kernels allocate nothing, so reference counting (_nrt) would only slow their inner calls.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _LinkedOnly(JITCodeLibrary):
    """A helper's code, which only ever runs as a copy linked into a kernel.

    Numba would optimise it and make machine code, and do both again for each caller up the chain.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Keeps the copy that callers link.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_specific()


class _HelperCompiler(Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _LinkedOnly(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()


_HELPER_OPTIONS = _OPTIONS | {"pipeline_class": _HelperCompiler}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that Python calls, and cache it on disk where that is possible."""
    # Numba's cache watches only the kernel's own file. Its name goes into the cache's key, so
    # this makes a change to an inlined rule or helper count too.
    digest, changed_at = _fingerprint(function.__module__)
    function.__qualname__ += f"_{digest}"
    try:
        # After an upgrade under a running process, the files no longer describe its code.
        return numba.njit(cache=changed_at < IMPORTED_AT, **(_OPTIONS | options))(function)
    except RuntimeError:  # No writable cache folder.
        return numba.njit(**(_OPTIONS | options))(function)


def inline(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a helper into the kernels that call it."""
    return subroutine(function, forceinline=True, **options)


def subroutine(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a helper that is too large, or too rarely called, to copy into its callers."""
    # Unlike `njit`, this does not compile again for each constant that a caller passes.
    return register_jitable(**(_HELPER_OPTIONS | options))(function)


@functools.cache
def use_rules(module: ModuleType) -> None:
    """Let kernels call the plain functions of a module of rules."""
    for _, rule in inspect.getmembers(module, inspect.isfunction):
        if rule.__module__ == module.__name__:
            inline(rule)


@functools.cache
def _fingerprint(module_name: str) -> tuple[str, float]:
    """Hash every module of ops that this one draws on, and say when the last one changed."""
    found = [module_name, structures.__name__]  # A constant does not say where it is from.
    for name in found:
        for value in list(vars(sys.modules[name]).values()):
            home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
            if str(home).startswith("gpureg.ops.") and home not in found:
                found.append(home)
    paths = [Path(inspect.getfile(sys.modules[name])) for name in sorted(found)]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    return digest[:12], max(path.stat().st_mtime for path in paths)


def _use_scalar_form(primitive: Callable[..., Any], scalar_form: Callable[..., Any]) -> None:
    options = _HELPER_OPTIONS | {"forceinline": True}

    @overload(primitive, jit_options=options, strict=False)
    def _(*given: Any) -> Any:
        is_scalar = all(isinstance(item, (types.Number, types.Boolean)) for item in given)
        return scalar_form if is_scalar else None


for _primitive, _scalar_form in SCALAR_FORMS.items():
    _use_scalar_form(_primitive, _scalar_form)
