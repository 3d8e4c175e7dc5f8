"""Reading tables: a file for each format, and one for each kind of cell."""
