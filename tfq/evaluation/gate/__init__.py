"""The release gate: what a verified export has to show before it is published."""
