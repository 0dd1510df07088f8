"""How figures are put into words, at the terminal and in the report."""

from typing import Any

STEADY_ROWS = 20  # with fewer, a group's interval spans some 40 points or more
GROUPS_USED = {
    "none": "none",
    "selection": "those of validation rows, only to select",
    "validation": "those of validation rows, to fit on",
    "training": "those of training rows",
}


def percent(share: float | None, otherwise: str = "empty") -> str:
    return otherwise if share is None else f"{100 * share:.1f}"


def selection_rule(result: dict[str, Any]) -> str:
    if result["select"] == "average":
        return "by average validation accuracy"
    if result["groups_used"] == "none":
        return "by the worst class or found group on validation rows, not by average accuracy"
    return "by worst validation group"
