"""A digest of all that a network sees of the data: inputs, labels and splits, but no attributes."""

import numpy as np
import pandas as pd

from brdro_pipe.cache.fingerprint import Digests, digest_buffers, fingerprint
from brdro_pipe.stages.data.types import Data, Images, Inputs, Table, Texts, Tokens, Vectors


def seen_by_network(data: Data, digests: Digests) -> str:
    rows = data.rows
    return fingerprint(
        _of_inputs(data.inputs, digests), _of_arrays(rows.labels, rows.split), rows.class_names
    )


def _of_inputs(inputs: Inputs, digests: Digests) -> object:
    match inputs:
        case Images(sources, upright):
            return digests.of(sources) if isinstance(sources, list) else _of_arrays(sources), upright
        case Texts(columns):
            return fingerprint(columns)
        case Tokens(arrays):
            return _of_arrays(*arrays.values())
        case Table(frame):
            return list(frame.columns), _of_arrays(pd.util.hash_pandas_object(frame, index=False).to_numpy())
        case Vectors(values):
            return _of_arrays(values)
    return None  # a Python user's data sets, which have a digest among the settings


def _of_arrays(*arrays: np.ndarray) -> str:
    return digest_buffers(np.ascontiguousarray(array).data for array in arrays)
