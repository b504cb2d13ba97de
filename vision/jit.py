"""How kernels are compiled and cached.

Numba notices an edit only in the file that defines a kernel, and freezes the globals that it reads.
So a kernel calls only kernels of its own file, and takes everything else as arguments.
"""

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])
Scalar = TypeVar("Scalar", bound=np.generic)

# Sums may be reordered and fused, which lets loops vectorise; NaN and infinity keep their meaning.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Function) -> Function:
    """Compile `function` at its first call, and keep the code on disk if any folder allows it."""
    options: dict[str, Any] = {"fastmath": FAST_MATH, "error_model": "numpy", "nogil": True}
    # Numba raises RuntimeError when neither the install nor the home folder can be written.
    with suppress(RuntimeError):
        return cast(Function, numba.njit(cache=True, **options)(function))
    with suppress(RuntimeError, OSError):
        numba.config.CACHE_DIR = str(_private_folder())  # type: ignore[attr-defined]
        return cast(Function, numba.njit(cache=True, **options)(function))
    return cast(Function, numba.njit(**options)(function))


def read_only(array: NDArray[Scalar]) -> NDArray[Scalar]:
    """A read-only view. Numba would compile a kernel once more for an array that is writable."""
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


def _private_folder() -> Path:
    """A temporary folder that only this user can write, since the cache holds code."""
    folder = Path(tempfile.gettempdir()) / f"eyestream-kernels-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private")
    return folder
