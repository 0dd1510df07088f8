"""Input past these limits is refused before any long work starts."""

MAX_PIXELS = 200_000_000
MAX_CLASSES = 5_000
MAX_TEXT_CHARACTERS = 1_000_000
MAX_TRIALS = 100_000
MAX_ATTRIBUTE_VALUES = 1_000
