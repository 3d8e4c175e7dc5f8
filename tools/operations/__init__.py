"""The suite of operations problems that `tools/suite.py` scores tfq on."""
