"""The frame as a value, and what the builtins, the files and Python do with its columns."""
