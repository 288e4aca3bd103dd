"""The one exception that signbit raises on purpose."""


class SignbitError(Exception):
    """A file, model or input was refused. The message names the cause and what to do."""


def require(condition: object, message: str) -> None:
    """Refuse with `message` unless `condition` holds."""
    if not condition:
        raise SignbitError(message)
