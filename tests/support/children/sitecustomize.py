"""Python runs this first in every process that a test starts. Each line saves about a second there."""

import atexit
import gc
import sys

# Only tests need these, so a user may not have them either. Keras imports both wherever they are installed.
sys.modules["scipy"] = sys.modules["pandas"] = None
# The exit would search all of TensorFlow's objects for cycles, several times.
atexit.register(gc.freeze)
