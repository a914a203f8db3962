"""The tree algorithms, as array API code over `gpureg.ops`."""
