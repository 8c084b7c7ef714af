"""A drop folder: files of any format that keep arriving, each loaded once."""
