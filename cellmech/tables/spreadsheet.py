"""Text that a spreadsheet will open."""


def defuse(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
