"""The one error that users can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the user's input or settings. Commands print it and exit with status 2."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())


class Lacking(UserError):
    """A method cannot run on this data. Other methods of the same command still do."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "Give attributes with the data, or choose another method.")
        self.cause = cause


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a mistyped column, setting or method, with the nearest real name."""
    names = {option.casefold(): option for option in known}
    nearest = get_close_matches(name.casefold(), names, n=1, cutoff=0.5)
    guess = f"Did you mean {names[nearest[0]]!r}? " if nearest else ""
    listed = ", ".join(list(names.values())[:40]) + (", …" if len(names) > 40 else "")
    return UserError(f"Unknown {kind} {name!r}.", f"{guess}Choose from: {listed or 'nothing'}.")
