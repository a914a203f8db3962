from importlib.util import find_spec

# These modules import CuPy. Without it, the `xp` fixture's skips give the reason.
collect_ignore_glob = [] if find_spec("cupy") else ["test_*.py"]
