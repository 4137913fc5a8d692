"""Text formatting for messages and pages."""


def pluralize(count: int, singular: str, plural: str | None = None) -> str:
    """Return text such as `1 scan` or `1,200 scans`. `plural` defaults to `singular` with an s."""
    return f"{count:,} {singular if count == 1 else plural or f'{singular}s'}"
