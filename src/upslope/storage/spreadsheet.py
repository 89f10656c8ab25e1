"""Writing cells that a spreadsheet will open."""

FORMULA_STARTS = ("=", "+", "-", "@")


def as_text(value: object) -> str:
    """`value` for a CSV cell, behind an apostrophe if a spreadsheet would run it as a formula. Numbers stay numbers."""
    text = str(value)
    if not (text.lstrip().startswith(FORMULA_STARTS) or text.startswith(("\t", "\r"))):
        return text
    is_number = text[-1].isdigit() and text[0] in "+-" and _parses(text)
    return text if is_number else f"'{text}"


def _parses(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
