"""The regression, as a scikit-learn estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ot_ttn.arrays import Array
from ot_ttn.plugin.inputs.frames import Frame, convert_frame
from ot_ttn.plugin.inputs.labels import BOOLEAN_LABELS, find_labels
from ot_ttn.plugin.inputs.tables import read_table
from ot_ttn.plugin.metamodel.algorithm import TreeTensorAlgorithm


class TreeTensorRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A tree tensor network with nothing to tune. The parameters are those of `TreeTensorAlgorithm`.

    After `fit`, `result_` is the `TreeTensorResult`, with its error estimate, moments and indices.
    """

    __module__ = "ot_ttn"  # a stable name for pickles

    def __init__(
        self,
        distribution: Any = None,
        *,
        effort: int = 1,
        max_rank: int | None = None,
        time_limit: float | None = None,
        keep_outliers: bool = False,
        random_state: Any = None,
    ) -> None:
        self.distribution, self.effort, self.max_rank = distribution, effort, max_rank
        self.time_limit, self.keep_outliers, self.random_state = time_limit, keep_outliers, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> TreeTensorRegressor:
        """Fit to X (rows, inputs) and y (rows,) or (rows, outputs). `sample_weight` is a number or one per row."""
        for name in ("result_", "feature_names_in_"):
            self.__dict__.pop(name, None)  # a failed refit must not leave the previous model in use
        X, y, weights = convert_frame(X, "X"), _convert_to_array(y, "y"), _convert_to_array(sample_weight, "weights")
        if isinstance(X, Frame) and X.ndim == 2:
            y = validate_data(self, y=y, multi_output=True, y_numeric=True)
            X = self._read_training_frame(X)
        else:
            X = _convert_to_array(X, "X")
            X, y = validate_data(self, X, y, dtype=float, multi_output=True, y_numeric=True, ensure_min_samples=2)
        if weights is not None:
            weights = np.asarray(weights)
            if weights.ndim == 0:
                weights = np.full(len(y), weights)
        options = self.get_params(deep=False)
        seed = check_random_state(options.pop("random_state")).randint(2**31)
        algorithm = TreeTensorAlgorithm(X, y, weights=weights, seed=seed, progress=False, **options)
        algorithm.run()
        self.result_, self._shape = algorithm.getResult(), (-1, *y.shape[1:])
        return self

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Return the predictions and, with `return_std`, the standard deviation of a new output around each."""
        check_is_fitted(self)
        x = self._read_prediction_inputs(convert_frame(X, "X"))
        values = np.array(self.result_.getMetaModel()(x)).reshape(self._shape)
        if not return_std:
            return values
        return values, np.sqrt(self.result_.computePredictionVariance(x)).reshape(self._shape)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _read_training_frame(self, frame: Frame) -> Frame:
        self.n_features_in_ = len(frame.columns)
        if frame.header is not None:
            self.feature_names_in_ = np.array(frame.header, dtype=object)
        # Only text is unordered: a one-hot column may be all False in a training fold, and True in its test fold.
        columns, categories = list(frame.columns), dict(frame.categories)
        for k, labels in enumerate(find_labels(frame, "X") or ()):
            if labels in ((), BOOLEAN_LABELS):
                columns[k] = columns[k].astype(float)
                categories.pop(k, None)
        return replace(frame, columns=columns, categories=categories)

    def _read_prediction_inputs(self, X: Any) -> Any:
        names = tuple(getattr(self, "feature_names_in_", ()))
        if isinstance(X, Frame) and X.ndim == 2:
            if names and X.header is not None and set(X.header) != set(names):
                raise ValueError(f"X has the columns {list(X.header)}, but the feature names of fit were {list(names)}")
            return replace(X, header=X.header or names or None)
        x = validate_data(self, _convert_to_array(X, "X"), dtype=float, reset=False)
        return Frame(x.T, names) if names else x


def _convert_to_array(data: Any, label: str) -> Any:
    """Return a data frame or a series as floats of the same shape, and any other `data` unchanged."""
    data = convert_frame(data, label)
    return read_table(data, label).values.reshape(data.shape) if isinstance(data, Frame) else data
