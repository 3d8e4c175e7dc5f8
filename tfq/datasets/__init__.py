"""Logged data: tables, decision logs and Minari data sets, read into arrays."""
