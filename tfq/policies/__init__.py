"""A policy to act with, whatever runs it."""
