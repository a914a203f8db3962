"""The stand-in for `cupy.ndarray`: a NumPy array that behaves as if it were out of reach."""

import contextlib
import operator
from types import SimpleNamespace

import cupy
import numpy as np

from tests.cuda.activity import note_call, note_download, note_upload, note_wait
from tests.cuda.emulator import POISON
from tests.cuda.loops import as_cupy_gives

SCALARS = (bool, int, float, complex, np.bool_, np.number)
# CuPy uploads a NumPy index. scikit-learn relies on that, and gpureg must not.
ACCEPTS_HOST_INDICES = False


class Device(contextlib.nullcontext):
    id = 0
    mem_info = (2**30, 2**31)  # Free and total bytes.

    def synchronize(self):
        note_wait("synchronize")

    def __repr__(self):
        return "<Emulated CUDA Device 0>"


DEVICE = Device()


def poison(dtype):
    """Return the value that stands for an undefined one."""
    if dtype == np.bool_:
        return np.True_
    return np.full(2, POISON).view(dtype)[0]


def unwrap(value):
    """Return the NumPy arrays behind device arrays, in lists and tuples too."""
    if isinstance(value, DeviceArray):
        return value._memory
    if isinstance(value, np.ndarray):
        raise TypeError("A host array cannot be an operand on the device. Move it with asarray.")
    if type(value) in (list, tuple):
        return type(value)(map(unwrap, value))
    return value


def wrap(value):
    """Put NumPy's results on the device, where even a single number is an array."""
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value))
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))(map(wrap, value))
    return value


def operand(value):
    """Unwrap an argument of an elementwise operation."""
    if not isinstance(value, (DeviceArray, np.ndarray, *SCALARS)):
        raise TypeError(f"Unsupported type {type(value)}: pass a device array or a scalar.")
    return unwrap(value)


def upload(memory):
    note_upload(memory.nbytes)
    return DeviceArray(memory)


def _unwrap_index(key):
    """Return NumPy's index, and whether it holds integer arrays."""
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, list) for part in parts):
        raise TypeError("A list as an index is a hidden copy to the device.")
    if ACCEPTS_HOST_INDICES:
        parts = [upload(part) if isinstance(part, np.ndarray) else part for part in parts]
    parts = unwrap(tuple(parts))
    kinds = [part.dtype.kind for part in parts if isinstance(part, np.ndarray)]
    if kinds.count("b") > 1:
        raise IndexError("CuPy takes one boolean mask in an index.")
    if "b" in kinds:
        note_wait("boolean mask")
    # The ellipsis makes `a[0]` a view, as it is in CuPy.
    if not any(part is ... for part in parts):
        parts += (...,)
    return parts, any(kind != "b" for kind in kinds)


class DeviceArray:
    """Like CuPy's array it has no `__index__`. Unlike it, an index out of range is an error."""

    __slots__ = ("__weakref__", "_memory")
    __array_ufunc__ = None
    __hash__ = None
    device = DEVICE

    def __init__(self, memory):
        if memory.dtype.char not in "?bBhHiIlLqQefdFD":
            raise ValueError(f"Unsupported dtype {memory.dtype}")
        self._memory = memory

    def __array_namespace__(self, api_version=None):
        from tests.cuda.stand_in import xp  # It imports this module.

        return xp

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __getitem__(self, key):
        index, gathers = _unwrap_index(key)
        if gathers:
            note_call("gather")
        return wrap(self._memory[index])

    def __setitem__(self, key, value):
        note_call("setitem")
        index, scatters = _unwrap_index(key)
        memory, value = self._memory, operand(value)
        with np.errstate(all="ignore"):
            memory[index] = value
            if scatters and np.ndim(value):
                # Which of two writes to one place wins is undefined.
                value = value.astype(memory.dtype)
                lost = (memory[index] != value) & (value == value)
                if lost.any():
                    places = np.arange(memory.size).reshape(memory.shape)[index]
                    memory.flat[places[lost]] = poison(memory.dtype)

    def __len__(self):
        return len(self._memory)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return f"DeviceArray({self._memory!r})"

    def __format__(self, spec):
        return format(self.get(), spec)

    def __reduce__(self):
        return upload, (self.get(),)

    def __deepcopy__(self, memo=None):
        return self.copy()

    __copy__ = __deepcopy__

    @property
    def T(self):
        return wrap(self._memory.T)

    @property
    def mT(self):
        return wrap(self._memory.mT)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._memory.ctypes.data)

    @property
    def flags(self):
        flags = self._memory.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    def get(self, *, order="C"):
        note_download("get", self.nbytes)
        return self._memory.copy(order)

    def copy(self, order="C"):
        note_call("copy")
        return wrap(self._memory.copy(order))

    def astype(self, dtype, order="K", *, copy=True):
        with np.errstate(all="ignore"):
            memory = self._memory.astype(dtype, order, copy=copy)
        return self if memory is self._memory else wrap(memory)

    def view(self, dtype=None):
        return wrap(self._memory.view(self.dtype if dtype is None else dtype))

    def reshape(self, *shape):
        return wrap(self._memory.reshape(*shape))

    def ravel(self):
        return wrap(self._memory.ravel())

    def fill(self, value):
        self[...] = value


def require_current_device(monkeypatch):
    """Refuse new arrays outside `with device:`, and return the list of contexts that are open."""
    entered, make = [], DeviceArray.__init__

    def make_on_current_device(array, memory):
        is_view = memory.base is not None
        assert entered or is_view, "CuPy would allocate this on another device."
        make(array, memory)

    monkeypatch.setattr(Device, "__enter__", lambda self: entered.append(self))
    monkeypatch.setattr(Device, "__exit__", lambda *_: entered.pop() and None)
    monkeypatch.setattr(DeviceArray, "__init__", make_on_current_device)
    return entered


def _operator(name, ufunc, side):
    method = getattr(np.ndarray, name)

    def apply(self, *others):
        if name in ("__eq__", "__ne__") and others[0] is None:
            return NotImplemented
        note_call(name)
        operands = [self._memory, *map(operand, others)]
        with np.errstate(all="ignore"):  # A GPU raises no floating-point flags.
            result = method(*operands)
        if result is self._memory:
            return self
        if isinstance(ufunc, cupy.ufunc):
            result = as_cupy_gives(ufunc, operands[::-1] if side == "r" else operands, result)
        return wrap(result)

    return apply


def _download(name):
    def convert(self):
        note_download(name.strip("_"), self.nbytes)
        return getattr(self._memory, name)()

    return convert


_THREE_FORMS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide"}
_THREE_FORMS |= {"floordiv": "floor_divide", "mod": "remainder", "pow": "power", "matmul": "matmul"}
_THREE_FORMS |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_THREE_FORMS |= {"lshift": "left_shift", "rshift": "right_shift"}
_ONE_FORM = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_ONE_FORM |= {"eq": "equal", "ne": "not_equal", "neg": "negative", "pos": "positive"}
_ONE_FORM |= {"abs": "absolute", "invert": "invert"}
for _op, _ufunc in (_THREE_FORMS | _ONE_FORM).items():
    for _side in ("", "r", "i") if _op in _THREE_FORMS else ("",):
        if (_name := f"__{_side}{_op}__") != "__imatmul__":
            setattr(DeviceArray, _name, _operator(_name, getattr(cupy, _ufunc), _side))
for _name in ("__bool__", "__int__", "__float__", "__complex__", "item", "tolist"):
    setattr(DeviceArray, _name, _download(_name))
for _name in ("dtype", "shape", "ndim", "size", "strides", "itemsize", "nbytes"):
    setattr(DeviceArray, _name, property(operator.attrgetter(f"_memory.{_name}")))
