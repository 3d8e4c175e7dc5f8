"""The command line. A command parses its options, calls the function of the same name in `tfq.api`, and prints."""
