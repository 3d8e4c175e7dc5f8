"""Everything that brings what earlier releases have stored to the present formats, with a file for each format.

A format has a number, and a step from dict to dict for each number but the newest. Reading applies the steps in turn,
so the rest of tfq sees only the present format. Stored files are not rewritten for that. A group keeps its settings
in a `config.yaml`, as a run does, and its `group.json` has never changed.
"""
