"""Printing a report wherever the standard output goes."""

import os
import sys

__all__ = ["report", "write"]

_IN_ASCII = str.maketrans("·×−–▁▂▃▄▅▆▇█", "|x--_.-=+*#@") | {
    ord(sign): text for sign, text in {"→": "->", "←": "<-", "…": "..."}.items()
}


def write(text: str) -> None:
    """Print text in any encoding, such as that of a pipe on Windows, and with no control codes."""
    # Control codes in a file's names must not reach the terminal.
    text = "\n".join(map(_printable, text.split("\n")))
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        text = text.translate(_IN_ASCII).encode(encoding, "backslashreplace").decode(encoding)
    print(text, flush=True)


def report(text: str) -> None:
    """Write a command's output. A reader that leaves early must not change the exit status."""
    try:
        write(text)
    except BrokenPipeError:  # As with `| head`. Python would flush again, and complain, at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _printable(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line)
