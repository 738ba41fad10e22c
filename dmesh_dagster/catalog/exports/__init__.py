"""Formats for `dmesh export`.

Each module here is one format. Its `files(root, now)` returns the text of each file by name.
"""
