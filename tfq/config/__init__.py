"""Typed settings, their files and the presets."""
