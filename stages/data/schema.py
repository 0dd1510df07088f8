"""What a model remembers of its data, so that new rows are read as the training rows were."""

from typing import Any, Literal

NUMBER, CATEGORY = "number", "category"


def make_schema(
    kind: Literal["table", "text", "image", "vectors"],
    label: str | None,
    attributes: list[str],
    **inputs: Any,
) -> dict[str, Any]:
    """Plain JSON. `inputs` depends on the kind.

    table:   `columns`, each input column's name and NUMBER or CATEGORY
    text:    `text`, the names of one or two columns
    image:   `image`, the name of the column of paths, or None
    vectors: `width`
    """
    return {"kind": kind, "label": label, "attributes": attributes, **inputs}
