"""For the tests' subprocesses, which have this folder on PYTHONPATH. Collecting garbage is a third of their imports."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
