"""One module a command. Each exposes `command`: a function or a Typer app."""
