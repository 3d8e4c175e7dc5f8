"""Python runs this first in every process that a test starts. Each line saves about a second there."""

import atexit
import gc
import sys

# Only a test needs SciPy, so a user may not have it either. Keras imports much of it wherever it is installed.
sys.modules["scipy"] = None
# The exit would search all of TensorFlow's objects for cycles, several times.
atexit.register(gc.freeze)
