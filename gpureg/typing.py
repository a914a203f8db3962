"""Names for the types that the array API leaves open."""

from typing import Any, TypeAlias

Array: TypeAlias = Any
"""An array of any array API namespace."""

Namespace: TypeAlias = Any
"""An array API namespace, as `gpureg.ops.devices.namespace` returns it."""
