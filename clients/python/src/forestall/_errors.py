"""What can go wrong with a file or a publisher. A bad argument is a plain ValueError."""


class FilterError(ValueError):
    """A filter's file is damaged, or of an unknown version."""


class PublisherError(Exception):
    """A publisher could not be reached, refused a request, or was not understood."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status of a refusal."""


def printable(text: str) -> str:
    """Another's words, made fit for one line of a log or a terminal."""
    return "".join(c if c.isprintable() else " " for c in text.strip()[:300])
