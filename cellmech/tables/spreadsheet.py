"""Text that a spreadsheet will open."""


def defuse(text: str) -> str:
    """A leading apostrophe makes a spreadsheet show as text what it would otherwise run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
