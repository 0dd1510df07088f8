"""The work folder: file formats, fingerprints, atomic writes and locks."""
