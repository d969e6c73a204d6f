"""Makes text from file names and other programs safe to store."""


def as_utf8(text: str) -> str:
    """Bytes that were not UTF-8, as in a file's name, arrive as lone surrogates. These are spelled out."""
    return text.encode(errors="backslashreplace").decode()
