"""The container: an uncompressed ZIP of one JSON document and the .npy arrays that it names."""

import json
import math
import os
import re
import zipfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any, BinaryIO, cast

import numpy as np

from gpureg.ops.devices import is_device_array, to_numpy
from gpureg.typing import Array

DOCUMENT = "model.json"
# A read's checksum and copy share one trip through the cache. A write is worth handing to a thread.
_READ_BYTES, _WRITE_BYTES = 2**18, 2**22
_END_RECORD_BYTES = 22
_NPY_MAGIC = b"\x93NUMPY\x01\x00"
# NumPy's own parser evaluates the header, which can warn or raise almost anything if damaged.
_NPY_HEADER = re.compile(
    r"\{'descr': '(\|[biu]1|<[iuf][248])', 'fortran_order': False, "
    r"'shape': \((\d{1,18},|\d{1,18}, \d{1,18})\), \} *\n"
)
# What zipfile raises on a damaged directory or member, besides ValueError.
_ZIP_ERRORS = (zipfile.BadZipFile, EOFError, NotImplementedError, OverflowError)


def write(file: BinaryIO, document: dict[str, Any]) -> None:
    """Write a document of JSON values and arrays, which may be on any device."""
    arrays: dict[str, Array] = {}
    text = json.dumps(_take_arrays(document, "", arrays), indent=1, allow_nan=False)
    with (
        ThreadPoolExecutor(1) as thread,
        zipfile.ZipFile(cast(BinaryIO, _WriteBehind(file, thread)), "w") as archive,
    ):
        archive.writestr(_member(DOCUMENT, 0), text)
        for name, array in arrays.items():
            array = to_numpy(array)
            array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
            with archive.open(_member(name, array.nbytes), "w") as member:
                header = np.lib.format.header_data_from_array_1_0(array)
                np.lib.format.write_array_header_1_0(member, header)
                for chunk in _chunks(array, _WRITE_BYTES):
                    member.write(chunk)


class _WriteBehind:
    """A file that writes one chunk while its caller takes the checksum of the next."""

    def __init__(self, file: BinaryIO, thread: ThreadPoolExecutor) -> None:
        self._file, self._thread = file, thread
        self._pending: Future[int] | None = None

    def write(self, data: bytes) -> int:
        self._finish()
        if len(data) < _WRITE_BYTES:
            return self._file.write(data)
        self._pending = self._thread.submit(self._file.write, data)
        return len(data)

    def __getattr__(self, name: str) -> Any:
        self._finish()
        return getattr(self._file, name)

    def _finish(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()


class Archive:
    """An open file. It never allocates more for its arrays than the size of the file."""

    def __init__(self, members: zipfile.ZipFile, size: int) -> None:
        self._members = members
        self._unread = {info.filename: info for info in members.infolist()}
        for info in members.infolist():
            if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:
                raise ValueError(f"its member {info.filename!r} is compressed or encrypted")
            if info.file_size != info.compress_size or not 0 <= info.header_offset < size:
                raise ValueError(f"its member {info.filename!r} has a damaged size or place")
        declared = sum(info.file_size for info in members.infolist())
        if declared > size:
            raise ValueError(f"it declares {declared:,} bytes, but has {size:,}")

    def document(self) -> Any:
        """Return the JSON, in which an array is `{"npy": name}`."""
        if DOCUMENT not in self._unread:
            raise ValueError(f"it is not a gpureg model: it has no {DOCUMENT}")
        data = self._members.read(self._unread.pop(DOCUMENT))
        try:
            return json.loads(data)
        except ValueError as error:
            raise ValueError(f"its {DOCUMENT} is not JSON: {error}") from None

    def array(self, name: str) -> Array:
        """Read an array, and verify its checksum. Each can be read once."""
        if name not in self._unread:
            raise ValueError(f"its array {name!r} is missing, or is named twice")
        info = self._unread.pop(name)
        with self._members.open(info) as member:
            dtype, shape, header_size = _read_header(member, name)
            declared, held = math.prod(shape) * dtype.itemsize, info.file_size - header_size
            if declared != held:
                raise ValueError(f"{name} declares {declared:,} bytes, but has {held:,}")
            try:
                array = np.empty(shape, dtype)
            except MemoryError:
                raise ValueError(f"{name} needs {held:,} bytes, more than memory holds") from None
            for chunk in _chunks(array, _READ_BYTES):
                chunk[:] = member.read(len(chunk))
        if dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
            raise ValueError(f"{name} holds booleans other than 0 and 1")
        return array


@contextmanager
def opened(path: str) -> Iterator[Archive]:
    """Open a file. Any damage that is met, then or later, raises ValueError."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        _check_ends(file, size)
        try:
            with zipfile.ZipFile(file) as members:
                yield Archive(members, size)
        except _ZIP_ERRORS as error:
            raise ValueError(f"it is damaged ({str(error) or 'a member ends early'})") from None
        except RecursionError:
            raise ValueError(f"its {DOCUMENT} is nested too deeply") from None


def _check_ends(file: BinaryIO, size: int) -> None:
    start = file.read(4)
    if not start:
        raise ValueError("it is empty")
    if start.startswith(b"\x80"):
        raise ValueError(
            "it is a pickle, not a file from model.save. If you trust it, open it with "
            "joblib.load, which is the way for pipelines too"
        )
    if start != b"PK\x03\x04":
        raise ValueError("it is not a file from model.save, or its start is damaged")
    file.seek(max(0, size - _END_RECORD_BYTES))
    if file.read(4) != b"PK\x05\x06":
        raise ValueError("it is truncated, or has extra bytes at its end")


def _read_header(member: IO[bytes], name: str) -> tuple[np.dtype[Any], tuple[int, ...], int]:
    start = member.read(len(_NPY_MAGIC) + 2)
    header = member.read(int.from_bytes(start[-2:], "little"))
    found = _NPY_HEADER.fullmatch(header.decode("latin-1"))
    if not (found and start.startswith(_NPY_MAGIC)):
        raise ValueError(f"{name} is damaged, or is not a plain vector or matrix of numbers")
    shape = tuple(int(size) for size in found[2].split(",") if size)
    return np.dtype(found[1]), shape, len(start) + len(header)


def _member(name: str, size: int) -> zipfile.ZipInfo:
    """Describe a member. It has no date, so one model always gives the same bytes."""
    info = zipfile.ZipInfo(name)
    info.file_size = size  # From this, zipfile knows when it needs 64-bit sizes.
    info.external_attr = 0o644 << 16
    return info


def _chunks(array: Array, size: int) -> Iterator[memoryview]:
    data = memoryview(array.reshape(-1).view(np.uint8))
    return (data[start : start + size] for start in range(0, len(data), size))


def _take_arrays(value: Any, path: str, arrays: dict[str, Array]) -> Any:
    """Move the arrays in `value` to `arrays`, each named by its path, and leave references."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {key: _take_arrays(item, f"{path}/{key}", arrays) for key, item in value.items()}
    if isinstance(value, list):
        return [_take_arrays(item, f"{path}/{i}", arrays) for i, item in enumerate(value)]
    assert isinstance(value, np.ndarray) or is_device_array(value), path
    name = f"{path[1:]}.npy"
    arrays[name] = value
    return {"npy": name}
