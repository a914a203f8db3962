"""The distance and kernel algorithms, as array API code over `gpureg.ops`."""
