"""Users' text in the files that we write."""


def as_csv_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe marks it as text."""
    return f"'{cell}" if cell.lstrip()[:1] in ("=", "+", "-", "@") else cell
