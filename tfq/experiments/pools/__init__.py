"""Running many training jobs at once, on this machine or on Ray."""
