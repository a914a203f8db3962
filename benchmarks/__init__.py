"""Times and scores gpureg beside its peers. Run `python -m benchmarks --help`."""
