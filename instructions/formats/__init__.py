"""File formats. `reading.read_value` and `writing.write_value` are the ways in.

catalog.py lists the formats, each of which is a module or a package here.
"""
