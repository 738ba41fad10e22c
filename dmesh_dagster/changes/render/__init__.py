"""Puts a diff or a gate into words, for a terminal, a pull request or a program."""
