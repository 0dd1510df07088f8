"""Stage two as a scikit-learn classifier."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from brdro_pipe.cache.rows import TRAIN, VAL, Rows
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.layers import user_layer, validated
from brdro_pipe.configs.settings import Grid, Kind, Settings
from brdro_pipe.stages.adversary import SOLVERS
from brdro_pipe.stages.api.annotating import annotated_rows, attribute_table
from brdro_pipe.stages.data.duplicates import duplicate_keys
from brdro_pipe.stages.data.splits import make_split
from brdro_pipe.stages.data.types import Vectors, row_numbers
from brdro_pipe.stages.methods.problem import Outcome
from brdro_pipe.stages.posing import dump_of, pose
from brdro_pipe.stages.training.hardware import fast_products, find_device

CHECKS: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class BRDROClassifier(ClassifierMixin, BaseEstimator):
    """A linear classifier that aims at the accuracy of its worst group, without being told the groups.

    `fit` runs the sweep of the `adversary` command, and keeps what validation rows select.

    Parameters
    ----------
    kind : the adversary: "l2", "vib", "l1" or "kernel".
    beta : the price of its bitrate, as one value or several to sweep. None is the default grid.
    solver : "rounds", "online" or "ftrl".
    grid : values to sweep for the solver's other parameters, by name.
    select : "worst-group", "average", or "no-groups" to ignore attributes.
    validation_fraction : the share of each class that is set aside, unless `fit` is given `X_val`.
    device : "cpu", "cuda" or "cuda:N". None is a GPU if there is one.
    random_state : seeds every draw.

    Attributes
    ----------
    classes_, coef_, intercept_ : as in `LogisticRegression`.
    validation_mask_ : which rows of X were set aside.
    sample_weight_ : each row's weight: 0 if it was set aside, and of mean 1 over the others.
    found_groups_ : twice the position of each row's class, plus 1 on the adversary's hard side.
    mislabelled_ : the probability that each row's label is wrong, or NaN where there is no estimate.
    best_params_, trials_ : the selected trial's parameters, and every trial with its validation scores.
    groups_used_ : "selection" if attributes took part in selecting, and otherwise "none".
    """

    def __init__(
        self,
        kind: Kind = "l2",
        beta: float | list[float] | str | None = None,
        *,
        solver: str = "rounds",
        grid: Grid | None = None,
        select: str = "worst-group",
        validation_fraction: float = 0.2,
        device: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.kind = kind
        self.beta = beta
        self.solver = solver
        self.grid = grid
        self.select = select
        self.validation_fraction = validation_fraction
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        attributes: ArrayLike | None = None,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        attributes_val: ArrayLike | None = None,
    ) -> Self:
        """Attributes are one or more columns, with -1, None or NaN where unknown. Only selection reads them.

        `attributes` describes the rows of X, and so counts only if validation rows are drawn from those.
        """
        settings = self._settings()
        values, labels = self._checked(X, y, reset=True)
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise UserError("y holds only one class.", "Bring at least two classes.")
        count, codes = len(labels), np.searchsorted(self.classes_, labels)
        if (X_val is None) != (y_val is None) or (X_val is None and attributes_val is not None):
            raise UserError("The validation rows are incomplete.", "Give both X_val and y_val, or neither.")
        if X_val is None:
            split, tables = (
                self._drawn_split(values, codes, settings.seed),
                [attribute_table(attributes, count)],
            )
        else:
            val_values, val_labels = self._checked(X_val, y_val, reset=False)
            if not np.isin(val_labels, self.classes_).all():
                raise UserError("y_val has a class that y lacks.", "Give every class training rows.")
            values = np.concatenate([values, val_values])
            codes = np.concatenate([codes, np.searchsorted(self.classes_, val_labels)])
            split = np.repeat(np.array([TRAIN, VAL], np.int8), [count, len(val_labels)])
            tables = [attribute_table(None, count), attribute_table(attributes_val, len(val_labels))]
        rows, _ = annotated_rows(row_numbers(len(codes)), codes, split, list(map(str, self.classes_)), tables)
        # The solvers work in float32, which would round away small differences between large values.
        origin = (
            values[:count].mean(0) if values.dtype == np.float64 else np.zeros(values.shape[1], np.float32)
        )
        dump = dump_of(rows, 0, (values - origin).astype(np.float32, copy=False))
        problem = pose(rows, [dump], settings, find_device(self.device))
        with fast_products():
            outcome = SOLVERS[settings.adversary.solver](problem, settings.adversary)
        self._keep_head(outcome, origin)
        self._keep_findings(outcome, rows, count)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Logits [rows, classes]; for two classes, the second one's margin [rows]."""
        check_is_fitted(self, "coef_")
        scores = validate_data(self, X, reset=False, **CHECKS) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        best = self._logits(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Probabilities under the adversary's weights, in which rare classes and groups count for more."""
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        return log_softmax(self._logits(X), axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _logits(self, X: ArrayLike) -> np.ndarray:
        scores = self.decision_function(X)
        return np.column_stack([np.zeros_like(scores), scores]) if scores.ndim == 1 else scores

    def _settings(self) -> Settings:
        state = self.random_state
        seed = int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31))
        options = {name: getattr(self, name) for name in ("kind", "beta", "solver", "grid", "select")}
        # A search may hand over NumPy's scalars and arrays.
        options["beta"] = np.asarray(self.beta).tolist()
        return validated(Settings, user_layer(None, options | {"seed": seed}))

    def _checked(self, X: ArrayLike, y: ArrayLike | None, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        values, labels = validate_data(self, X, y, reset=reset, **CHECKS)
        check_classification_targets(labels)
        return values.astype(np.float32).toarray() if sparse.issparse(values) else values, labels

    def _drawn_split(self, values: np.ndarray, codes: np.ndarray, seed: int) -> np.ndarray:
        if not 0 < self.validation_fraction <= 0.5:
            raise UserError(
                f"validation_fraction cannot be {self.validation_fraction!r}.",
                "It must be above 0 and at most 0.5.",
            )
        # Where few rows differ, keeping duplicates together could leave a class on one side only.
        for keys in (duplicate_keys(Vectors(values)), None):
            split = make_split(codes, seed, keys, val=self.validation_fraction, test=0)
            if all(np.isin(codes, codes[split == side]).all() for side in (TRAIN, VAL)):
                break
        if not (split == VAL).any():
            raise UserError("No class has two rows, so none is left for validation.", "Bring more rows.")
        return split

    def _keep_head(self, outcome: Outcome, origin: np.ndarray) -> None:
        weight, bias = (part.double().cpu().numpy() for part in (outcome.head.weight, outcome.head.bias))
        if len(self.classes_) == 2:
            weight, bias = np.diff(weight, axis=0), np.diff(bias)
        self.coef_, self.intercept_ = weight, bias - weight @ origin

    def _keep_findings(self, outcome: Outcome, rows: Rows, count: int) -> None:
        arrays = {name: array.cpu().numpy() for name, array in outcome.arrays.items()}

        def by_row(train: Any, val: Any, dtype: type) -> np.ndarray:
            whole: np.ndarray = np.empty(len(rows), dtype)
            whole[rows.of(TRAIN)], whole[rows.of(VAL)] = train, val
            return whole[:count]

        self.validation_mask_ = by_row(False, True, bool)
        self.sample_weight_ = by_row(arrays["weight"] / arrays["weight"].mean(), 0, float)
        self.found_groups_ = by_row(arrays["found_group"], arrays["val_found_group"], int)
        self.mislabelled_ = by_row(arrays.get("mislabelled", np.nan), np.nan, float)
        self.best_params_, self.trials_, self.groups_used_ = (
            outcome.params,
            outcome.trials,
            outcome.groups_used,
        )
