"""Logs: tables and Minari data sets, read into arrays."""
