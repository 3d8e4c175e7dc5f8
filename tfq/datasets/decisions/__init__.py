"""The decision log that a served policy writes, and the outcomes that are joined to it."""
