"""A record of what code asks of the stand-in for CuPy."""

import contextlib
from collections import Counter
from dataclasses import dataclass, field


@dataclass(eq=False)
class Activity:
    launches: Counter = field(default_factory=Counter)
    """Launches of our own kernels, by name."""
    calls: Counter = field(default_factory=Counter)
    """Calls of CuPy's functions and operators, by name."""
    waits: Counter = field(default_factory=Counter)
    """Times that the host would wait for the device, by cause."""
    to_host: list = field(default_factory=list)
    """The bytes of each copy to the host."""
    to_device: list = field(default_factory=list)
    """The bytes of each copy to the device."""
    signatures: dict = field(default_factory=dict)
    """Each `Signature` launched, with the most threads that its blocks had."""


_recording = []


@contextlib.contextmanager
def record():
    """Yield an `Activity` that fills while the context is open. Contexts may nest."""
    activity = Activity()
    _recording.append(activity)
    try:
        yield activity
    finally:
        _recording.remove(activity)


def note_launch(signature, threads):
    for activity in _recording:
        activity.launches[signature.kernel.__name__] += 1
        activity.signatures[signature] = max(threads, activity.signatures.get(signature, 0))


def note_call(name):
    for activity in _recording:
        activity.calls[name] += 1


def note_wait(cause):
    for activity in _recording:
        activity.waits[cause] += 1


def note_download(cause, size):
    note_wait(cause)
    for activity in _recording:
        activity.to_host.append(size)


def note_upload(size):
    for activity in _recording:
        activity.to_device.append(size)
