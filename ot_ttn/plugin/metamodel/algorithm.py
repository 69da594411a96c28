"""The regression algorithm."""

from collections.abc import Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn import regression, storage
from ot_ttn.arrays import Array
from ot_ttn.plugin.copies import CopyMixin
from ot_ttn.plugin.functions import create_named_sample
from ot_ttn.plugin.inputs.arguments import read_settings
from ot_ttn.plugin.inputs.frames import Frame
from ot_ttn.plugin.inputs.labels import check_label_marginals, decode_labels, select_labels
from ot_ttn.plugin.inputs.options import read_options
from ot_ttn.plugin.inputs.reading import read_training
from ot_ttn.plugin.inputs.tables import find_column_order
from ot_ttn.plugin.inputs.training import Training
from ot_ttn.plugin.metamodel.result import TreeTensorResult
from ot_ttn.plugin.metamodel.stored_result import restore_training, store_training
from ot_ttn.plugin.metamodel.warm_start import read_start


class TreeTensorAlgorithm(CopyMixin, ot.MetaModelAlgorithm):
    """Fit a tree tensor network to a sample, with nothing to tune.

    Call it as `TreeTensorAlgorithm(X, Y)`, `(X, Y, distribution)` or `(X, weights, Y, distribution)`.

    Parameters
    ----------
    X, Y : ot.Sample, array, nested lists or data frame
        Inputs (rows, inputs) and outputs (rows, outputs). A 1-d `Y` is one output; an `ot.ProcessSample` is a field.
        A data frame may come from pandas, polars or pyarrow, or be a structured array.
        Columns of text, booleans or categories in `X` are unordered inputs.
        The limits are 10 million rows, 5,000 inputs and 100,000 outputs.
    distribution : ot.Distribution, optional
        The distribution of the inputs. Without it, the marginals are inferred from the rows.
    weights : table of float, optional
        One per row, or one per row and output, on any scale. What has weight 0 is left out, and may be NaN.
    gradients : array, optional
        The derivatives of `Y` by `X` at each row, in their units: shape (rows, inputs) or (rows, inputs, outputs).
        Masked entries are unknown. The limit is 20 million derivatives.
    coarse : pair of tables, optional
        Low-fidelity data: the inputs and outputs of runs of a cheaper model, at any points.
    start : TreeTensorResult, optional
        An earlier result on some of these rows, from which the search is warm-started.
    output_weights : sequence of float, optional
        How much each output's squared error counts. By default each output is scaled to unit variance, and the
        vertices of a field count by their quadrature weight on the mesh.
    keep_outliers : bool
        Extreme outliers of the output are refused as diverged runs, unless this is True.
    seed : int, optional
        By default it is drawn from `ot.RandomGenerator`.
    effort : int
        Higher values search longer.
    client : distributed.Client, optional
        Runs the trials. Without it they run here, one after the other.
    time_limit : float, optional
        Seconds after which the best model so far is returned.
    checkpoint : path, optional
        A file from which an interrupted search resumes.
    progress : bool, optional
        Whether to show a progress bar.
    tree : Tree, nested lists of indices or names, "balanced", "linear" or "star", optional
        Fixes the dimension tree.
    ranks : int or sequence of int, optional
        Fixes the rank of every node (of a balanced tree, if none is given), or of each node of `tree`.
    max_rank, max_degree : int, optional
        Bound the ranks and the polynomial degrees.
    bases : Family, or one Family or None per input, optional
        Fixes the features: `Polynomials`, `Splines`, `Multiwavelets` or `Features`.
    solver : "auto", "joint" or "alternating"
        Refine all cores together, or one after the other.
    selection : "validation" or "slope"
        Choose along the search's path by validation, or by a complexity penalty with the slope heuristic.

    Examples
    --------
    >>> distribution = ot.JointDistribution([ot.Uniform()] * 2)
    >>> X = distribution.getSample(50)
    >>> algorithm = TreeTensorAlgorithm(X, ot.SymbolicFunction(["a", "b"], ["a * b"])(X), distribution)
    >>> algorithm.run()
    >>> round(algorithm.getResult().getMetaModel()([0.5, 0.5])[0], 4)
    0.25
    """

    _result: TreeTensorResult | None

    def __init__(
        self,
        X: Any,
        *arguments: Any,
        Y: Any = None,
        distribution: Any = None,
        weights: Any = None,
        gradients: Any = None,
        coarse: Any = None,
        start: TreeTensorResult | None = None,
        output_weights: Any = None,
        keep_outliers: bool = False,
        seed: int | None = None,
        effort: int = 1,
        client: Any = None,
        time_limit: float | None = None,
        checkpoint: Any = None,
        progress: bool | None = None,
        tree: Any = None,
        ranks: int | Sequence[int] | None = None,
        max_rank: int | None = None,
        bases: Any = None,
        max_degree: int | None = None,
        solver: str = "auto",
        selection: str = "validation",
    ) -> None:
        named_arguments = _bind_arguments(arguments, {"Y": Y, "distribution": distribution, "weights": weights})
        training = read_training(
            X,
            **named_arguments,
            output_weights=output_weights,
            keep_outliers=keep_outliers,
            gradients=gradients,
            coarse=coarse,
        )
        self._start = start
        self._expert_options = {"effort": effort, "tree": tree, "ranks": ranks, "max_rank": max_rank, "bases": bases}
        self._expert_options |= {"max_degree": max_degree, "solver": solver, "selection": selection}
        self._settings = read_settings(seed, client, time_limit, checkpoint, progress)
        self._set_training(training)

    def run(self) -> None:
        """Search for the best network. Running again gives the same result."""
        problem = self._training.build_problem(self._options)
        if self._training.low_fidelity_data is not None:
            fit = regression.fit_multi_fidelity(problem, *self._training.low_fidelity_data, self._settings)
        elif self._warm_start is not None:
            fit = regression.continue_fit(problem, self._settings, *self._warm_start)
        else:
            fit = regression.fit(problem, self._settings)
        self._result = TreeTensorResult(self._training, fit, self._settings.seed)

    def getResult(self) -> TreeTensorResult:
        """The result of `run`."""
        if self._result is None:
            raise RuntimeError("there is no result yet: call run() first")
        return self._result

    def getInputSample(self) -> ot.Sample:
        """The input rows that have a weight."""
        return create_named_sample(self._training.x, self._training.input_names)

    def getOutputSample(self) -> ot.Sample:
        """The output rows that have a weight."""
        return create_named_sample(self._training.y, self._training.output_names)

    def getWeights(self) -> ot.Point:
        """The weights of those rows, with a sum of 1."""
        return ot.Point(self._training.weights / self._training.weights.sum())

    def getDistribution(self) -> ot.Distribution:
        """The given distribution, or the one inferred from the rows."""
        return self._training.build_distribution()

    def setDistribution(self, distribution: Any) -> None:
        """Set the distribution of the inputs. Any earlier result is dropped."""
        old = self._training
        learned_labels = getattr(distribution, "labels", None)

        def build_table(x: Array) -> Frame:
            # A learned distribution may number the labels differently.
            columns = decode_labels(x, old.labels) if learned_labels else x.T
            return Frame(columns, old.input_names)

        coarse = old.low_fidelity_data and (build_table(old.low_fidelity_data[0]), old.low_fidelity_data[1][:, 0])
        x = old.x if old.failed_x is None else np.vstack([old.x, old.failed_x])
        y = np.pad(old.weights, (0, len(x) - len(old.x)), constant_values=np.nan)  # any output that marks failed runs
        new = read_training(build_table(x), y, distribution, np.isfinite(y), keep_outliers=True, coarse=coarse)
        order = find_column_order(old.input_names, old.x.shape, new.input_names, "X")
        labels = learned_labels or select_labels(old.labels, order)
        check_label_marginals(labels, new.distribution, new.input_names)
        training = replace(
            old,
            x=new.x,
            failed_x=new.failed_x,
            labels=labels,
            gradients=None if old.gradients is None else old.gradients[:, order],
            low_fidelity_data=old.low_fidelity_data
            and new.low_fidelity_data
            and (new.low_fidelity_data[0], old.low_fidelity_data[1]),
            input_names=new.input_names,
            distribution=new.distribution,
            marginals_override=None,
        )
        self._set_training(training)

    def __repr__(self) -> str:
        (rows, inputs), outputs = self._training.x.shape, self._training.y.shape[1]
        return f"TreeTensorAlgorithm(rows={rows}, inputs={inputs}, outputs={outputs}, seed={self._settings.seed})"

    __str__ = __repr__

    def _set_training(self, training: Training) -> None:
        self._options = read_options(training, **self._expert_options)
        self._warm_start = read_start(self._start, training, self._options)
        self._training = training
        self._result = None
        self._reinitialize_base()

    def _initialize_base(self) -> None:
        ot.MetaModelAlgorithm.__init__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        keywords = self._expert_options | vars(replace(self._settings, client=None))  # a client cannot be pickled
        return storage.reduce_object(
            "algorithm",
            store_training(self._training),
            self._training.distribution,
            keywords,
            self._result,
            self._start,
        )


@storage.register_reader("algorithm")
def _unpickle_algorithm(
    content: Any,
    distribution: Any,
    keywords: dict[str, Any],
    result: TreeTensorResult | None,
    start: TreeTensorResult | None = None,
) -> TreeTensorAlgorithm:
    algorithm = TreeTensorAlgorithm.__new__(TreeTensorAlgorithm)
    algorithm._settings = read_settings(**{name: keywords.pop(name) for name in signature(read_settings).parameters})
    algorithm._expert_options, algorithm._start = keywords, start
    algorithm._set_training(restore_training(content, distribution))
    algorithm._result = result
    return algorithm


def _bind_arguments(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Name the positional arguments that follow X. With three of them, the weights come first, as in OpenTURNS."""
    if len(arguments) > 3:
        raise TypeError("expected (X, Y), (X, Y, distribution) or (X, weights, Y, distribution); options are keywords")
    names = ("weights", "Y", "distribution") if len(arguments) == 3 else ("Y", "distribution")
    for name, value in zip(names, arguments, strict=False):
        if keywords[name] is not None:
            raise TypeError(f"{name} is given twice, by position and by keyword")
        keywords[name] = value
    return keywords
