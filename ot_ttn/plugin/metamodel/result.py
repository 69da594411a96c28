"""The result of a regression."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn import storage
from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.data.gaps import compute_gap_mass
from ot_ttn.export.c_source import generate_c_source
from ot_ttn.model import TreeFunction
from ot_ttn.model.moments import Moments
from ot_ttn.plugin.copies import CopyMixin
from ot_ttn.plugin.functions import (
    ArrayFunction,
    FieldFunction,
    create_named_point,
    create_named_sample,
    read_blocks,
    read_rows,
)
from ot_ttn.plugin.inputs.arguments import read_confidence_level, read_count, read_index, read_indices, read_seed
from ot_ttn.plugin.inputs.labels import get_labels_by_name
from ot_ttn.plugin.inputs.training import Training
from ot_ttn.plugin.metamodel import description, result_graphs
from ot_ttn.plugin.metamodel.estimate import TreeTensorEstimate
from ot_ttn.plugin.metamodel.fit_analysis import FitAnalysis, GoalHistory
from ot_ttn.plugin.metamodel.goals import read_goal, restore_goal
from ot_ttn.plugin.metamodel.posterior_draws import sample_functions
from ot_ttn.plugin.metamodel.statistics import Statistics
from ot_ttn.plugin.metamodel.stored_result import restore_result, store_input_distribution, store_result
from ot_ttn.plugin.metamodel.study_report import render_report
from ot_ttn.plugin.metamodel.symbolic import build_symbolic_function
from ot_ttn.plugin.report import graphs
from ot_ttn.plugin.report.summary import Summary, render_html, render_text
from ot_ttn.regression import Fit
from ot_ttn.search import Report
from ot_ttn.tensor import Network, Tree
from ot_ttn.uncertainty import HeldOut

_MAX_DRAW_COUNT = 10_000


class TreeTensorResult(CopyMixin, FitAnalysis, ot.MetaModelResult):
    """A fitted tree tensor network, with the statistics of its outputs. Algorithms build it; `print` summarises it.

    Inputs and outputs may be given by index or by name. Outputs with little in common are on different trees,
    so the methods about the network take an output too.
    """

    def __init__(
        self,
        training: Training,
        fit: Fit,
        seed: int,
        errors: Array | None = None,
        moments: Moments | None = None,
        goal_history: GoalHistory | None = None,
    ) -> None:
        FitAnalysis.__init__(self, training, fit, seed, errors, moments, goal_history)
        self._initialize_base()

    def getMetaModel(self) -> ot.Function:
        """The network as a function, with exact gradient and Hessian."""
        data = self.training
        return ArrayFunction(self.fit.surrogate, data.input_names, data.output_names, data.labels, data.input_levels)

    def getLabels(self) -> dict[str, list[str]]:
        """The labels of each input that has some. Samples, distributions and exports use a label's position."""
        return get_labels_by_name(self.training.labels, self.training.input_names)

    def getFieldMetaModel(self) -> ot.PointToFieldFunction:
        """The network as a function from a point to a field, on the mesh of the fitted `ot.ProcessSample`."""
        layout = self.training.layout
        if layout is None:
            raise ValueError("there is no mesh: the outputs were not given as an ot.ProcessSample")
        return FieldFunction(self.getMetaModel(), layout.build_mesh(), layout.components)

    def getSymbolicMetaModel(self) -> ot.SymbolicFunction:
        """The network as a formula, which runs without this package. Its derivatives are finite differences."""
        return build_symbolic_function(self.fit.surrogate, self.training.input_names, self.training.output_names)

    def getTransformation(self) -> ot.Function:
        """The identity. Unlike a chaos, the network takes the physical variables: it is its own composed metamodel."""
        identity = ot.Function(ot.IdentityFunction(len(self.training.input_names)))
        identity.setDescription(list(self.training.input_names) * 2)
        return identity

    getInverseTransformation = getTransformation
    getComposedMetaModel = getMetaModel

    def getErrorEstimate(self) -> ot.Point:
        """For each output, the root mean square error at new points, over the output's standard deviation.

        Where the design misses a part of the given distribution, the error there is counted as one standard deviation.
        """
        return create_named_point(self.uncertainty.errors, self.training.output_names)

    def getValidation(self) -> ot.MetaModelValidation:
        """The outputs against their held-out predictions. Constant outputs are omitted, as OpenTURNS refuses them."""
        self.check_validated()
        data = self.training
        is_complete = np.isfinite(data.y[self.fit.held_out.rows]).all(axis=1)
        if not len(rows := self.fit.held_out.rows[is_complete]):
            raise ValueError("no held-out row has all the outputs: validate each, through getMarginal")
        if not len(varying := np.flatnonzero(np.ptp(data.y[rows], axis=0))):
            raise ValueError("there is nothing to validate: the held-out outputs are constant")
        names = [data.output_names[k] for k in varying]
        observed = create_named_sample(data.y[rows][:, varying], names)
        predicted = create_named_sample(self.uncertainty.predict_held_out_rows()[is_complete][:, varying], names)
        validation, weights = ot.MetaModelValidation(observed, predicted), data.weights[rows]
        if np.ptp(weights) > 0:
            validation.setWeights(ot.Point(weights / weights.sum()))
        return validation

    def getSampleResiduals(self) -> ot.Sample:
        """The outputs minus the metamodel, on the training rows."""
        with limit_blas_threads():
            return create_named_sample(
                self.training.y - self.fit.surrogate(self.training.x), self.training.output_names
            )

    def computePredictionVariance(self, X: Any) -> ot.Sample:
        """The mean square distance from the prediction to the output of a new run, noise included."""
        variances = self._evaluate_in_blocks(X, lambda x: self.uncertainty.posterior.predict_observation_variance(x))
        return create_named_sample(variances, self.training.output_names)

    def computePredictionInterval(self, X: Any, level: float = 0.95) -> tuple[ot.Sample, ot.Sample]:
        """Lower and upper bounds that contain the output of a new run with probability `level`.

        They are narrow near the rows, wide where held-out errors were large, and grow away from the rows.
        """
        level = read_confidence_level(level)
        lower, upper = self._evaluate_in_blocks(
            X, lambda x: self.uncertainty.posterior.predict_observation_interval(x, level)
        )
        return create_named_sample(lower, self.training.output_names), create_named_sample(
            upper, self.training.output_names
        )

    def getMetaModelSample(self, size: int) -> list[ot.Function]:
        """Posterior draws of the true function, without its noise. Their seed comes from `ot.RandomGenerator`."""
        size, data = read_count(size, "the size", maximum=_MAX_DRAW_COUNT), self.training
        self.check_validated()
        return [
            ArrayFunction(draw, data.input_names, data.output_names, data.labels, data.input_levels)
            for draw in sample_functions(self, size, read_seed(None))
        ]

    def computeEstimate(self, goal: Any = None) -> TreeTensorEstimate:
        """The estimate of a `Probability`, a `Quantile`, a `Minimum` or a `Maximum`; by default, of the study's goal.

        An OpenTURNS event is taken as its probability, if its distinct components are the outputs.
        """
        if goal is None:
            if self.goal_history is None:
                raise ValueError("give a goal: this result does not come from a study that had one")
            goal = restore_goal(self.goal_history[0])
        return TreeTensorEstimate(self, read_goal(goal).resolve_outputs(self.training.output_names))

    def getMeanInterval(self, level: float = 0.95) -> ot.Interval:
        """Bounds on each true output's mean. They include the uncertainty of an inferred distribution."""
        return self._compute_moment_interval(0, level)

    def getStandardDeviationInterval(self, level: float = 0.95) -> ot.Interval:
        """The same for the standard deviations."""
        return self._compute_moment_interval(1, level)

    def getMean(self) -> ot.Point:
        """The metamodel's mean: exact for independent inputs, sampled for dependent ones, else over the rows."""
        self.statistics.check_finite_moment(1)
        return create_named_point(self.statistics.mean, self.training.output_names)

    def getStandardDeviation(self) -> ot.Point:
        """The standard deviation of each output of the metamodel, computed like the mean."""
        self.statistics.check_finite_moment(2)
        return create_named_point(np.sqrt(self.statistics.variances), self.training.output_names)

    def getCovariance(self) -> ot.CovarianceMatrix:
        """The covariance between the metamodel's outputs, computed like the mean."""
        self.statistics.check_finite_moment(2)
        covariance = self.statistics.covariance
        return ot.CovarianceMatrix(len(covariance), ot.Point(((covariance + covariance.T) / 2).ravel()))

    def getConditionalExpectation(self, indices: Any) -> TreeTensorResult:
        """The result whose metamodel is the mean over all other inputs, as a function of these, in this order.

        No row observes that function, so it has no validation. Its error estimate is a bound that it inherits.
        Under dependence the mean is that of the conditional distribution, fitted to sampled values.
        """
        inputs = read_indices(indices, self.training.input_names, "input")
        training, surrogate = self.statistics.compute_conditional_expectation(inputs)
        no_rows = HeldOut(np.empty(0, dtype=int), np.empty((0, surrogate.outputs)))
        fit = replace(self.fit, surrogate=surrogate, held_out=no_rows, warm_start_states=None)
        stds = np.sqrt(Statistics(training, surrogate, self.uncertainty.errors).variances)
        return TreeTensorResult(training, fit, self.seed, self.uncertainty.bound_conditional_errors(stds))

    def getMarginal(self, indices: Any) -> TreeTensorResult:
        """The result for one or several of the outputs."""
        return self.select_outputs(read_indices(indices, self.training.output_names, "output"))

    def getDistribution(self) -> ot.Distribution:
        """The given distribution. Else the product of the inferred marginals, or the empirical one if dependent."""
        return self.training.build_distribution()

    def getWeights(self) -> ot.Point:
        """The weights of the training rows, with a sum of 1."""
        return ot.Point(self.training.weights / self.training.weights.sum())

    def getLeftOutRows(self) -> ot.Indices:
        """The given rows that had weight 0. They are not in `getInputSample` or `getOutputSample`."""
        return ot.Indices(self.training.excluded_rows.tolist())

    def getDesignGaps(self) -> list[str]:
        """The parts of the given distribution that hold no row, or where the simulator fails, as text."""
        return [description.describe_gap(gap, self.training.input_names) for gap in self.gaps]

    def getUnexploredProbability(self) -> float:
        """The probability of those parts under the given distribution."""
        return compute_gap_mass(self.gaps)

    def getFailedTrials(self) -> list[str]:
        """The trials of the search that raised, each with its error."""
        return [f"{trial.name}: {trial.error}" for trial in self.fit.report.failures]

    def getSeed(self) -> int:
        """The seed that reproduces this result."""
        return self.seed

    def getStopReason(self) -> str:
        """Why the search stopped."""
        return self.fit.stop_reason

    def getReport(self) -> Report:
        """The trials of the search, with their times and errors, and whether the time limit was reached."""
        return self.fit.report

    def getNetwork(self, marginalIndex: int | str = 0) -> Network:
        """The network of an output, on the orthonormal features of `getBases`.

        An offset, a scale and possibly a link lead from its value to the output.
        """
        return self._get_submodel(marginalIndex).network

    def getTree(self, marginalIndex: int | str = 0) -> Tree:
        """The dimension tree of an output."""
        return self._get_submodel(marginalIndex).network.tree

    def getRanks(self, marginalIndex: int | str = 0) -> ot.Indices:
        """The rank of each node of that tree. The root's is the number of functions that the outputs share."""
        return ot.Indices(self._get_submodel(marginalIndex).network.ranks)

    def getBases(self, marginalIndex: int | str = 0) -> list[tuple[str, int]]:
        """For each input, the name and the number of its features. An input with one feature has no effect."""
        return [(basis.name, len(basis)) for basis in self._get_submodel(marginalIndex).bases]

    def getComplexity(self) -> int:
        """The number of entries in all cores."""
        return sum(submodel.network.complexity for submodel in self.fit.surrogate.submodels)

    def getErrorHistory(self, marginalIndex: int | str = 0) -> ot.Point:
        """The relative error by which the search ranked each model on its path. It is not an error estimate."""
        return ot.Point(self._get_search_path(marginalIndex)[:, 1].tolist())

    def drawTree(self, marginalIndex: int | str | None = None) -> ot.Graph:
        """The tree of an output, with its ranks and the names of the inputs.

        Without an index, each graph shows a whole field, or else the first output.
        """
        output = self._read_drawn_output(marginalIndex)
        network, title = (
            self._get_submodel(output or 0).network,
            f"Tree and ranks of {self.training.get_output_title(output)}",
        )
        return graphs.draw_tree(network.tree, network.ranks, self.training.input_names, title)

    def drawErrorHistory(self, marginalIndex: int | str | None = None) -> ot.Graph:
        """The error along the search, and the final error estimate."""
        output, data = self._read_drawn_output(marginalIndex), self.training
        return graphs.draw_search_path(
            self._get_search_path(output or 0),
            self.uncertainty.pool_errors(data.compute_pooling_weights(output)),
            data.get_output_title(output),
        )

    def drawValidation(self, marginalIndex: int | str | None = None) -> ot.Graph:
        """Held-out predictions against observations, with their Q2."""
        return result_graphs.draw_validation(self, self._read_drawn_output(marginalIndex))

    def drawMainEffects(self, marginalIndex: int | str | None = None) -> ot.GridLayout:
        """The mean of an output given each input alone: one panel for each input that matters, with a 95 % band."""
        return result_graphs.draw_main_effects(self, self._read_drawn_output(marginalIndex))

    def save(self, path: storage.FilePath) -> None:
        """Write the result, training rows included, to a file that `ot_ttn.load` reads."""
        storage.save_object(
            path, "regression", store_result(self) | store_input_distribution(self.training, self.statistics)
        )

    def export(self, path: storage.FilePath) -> None:
        """Write the metamodel alone, as one C99 file (".c") with its gradient, or as an ONNX model (".onnx")."""
        data, target = self.training, Path(path)
        levels = {
            input_levels.column_index: input_levels.observed + input_levels.unobserved
            for input_levels in data.input_levels
        }
        arguments = data.input_names, data.output_names, self.getLabels(), levels
        if target.suffix.lower() == ".c":
            storage.write_bytes(path, generate_c_source(self.fit.surrogate, target.stem, *arguments).encode())
        elif target.suffix.lower() == ".onnx":
            from ot_ttn.export.onnx_graph import generate_onnx_model  # its package is optional

            storage.write_bytes(path, generate_onnx_model(self.fit.surrogate, *arguments))
        else:
            raise ValueError(f"the file's name must end in .c or .onnx, unlike {target.name!r}")

    def writeReport(self, path: storage.FilePath) -> None:
        """Write one self-contained HTML page: data, validation, gaps, moments, indices, main effects and versions."""
        storage.write_bytes(path, render_report(self).encode())

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("regression", store_result(self), self.training.distribution)

    def __repr__(self) -> str:
        return render_text(self.summary())

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return render_html(self.summary())

    def __repr_markdown__(self) -> str:
        return self._repr_html_()

    def _evaluate_in_blocks(self, X: Any, compute: Callable[[Array], Array]) -> Array:
        """Apply `compute` to the rows of X in blocks. The last two axes of its result are rows and outputs."""
        self.check_validated()
        data, blocks = self.training, []
        with limit_blas_threads():
            rows = read_rows(X, len(data.input_names))
            for x in read_blocks(rows, data.input_names, 8 * len(data.output_names), data.labels):
                data.check_levels(x)
                blocks.append(compute(x))
            return np.concatenate(blocks, axis=-2) if blocks else compute(data.x[:1])[..., :0, :]

    def _compute_moment_interval(self, moment_index: int, level: float) -> ot.Interval:
        bounds = self.compute_moment_intervals(read_confidence_level(level)).bounds
        return ot.Interval(*bounds[:, moment_index].tolist())

    def _initialize_base(self) -> None:
        data = self.training
        samples = create_named_sample(data.x, data.input_names), create_named_sample(data.y, data.output_names)
        ot.MetaModelResult.__init__(self, *samples, self.getMetaModel())

    def _read_output(self, index: int | str) -> int:
        return read_index(index, self.training.output_names, "output")

    def _read_drawn_output(self, index: int | str | None) -> int | None:
        """Return the output that a graph shows; None for a whole field."""
        if index is not None:
            return self._read_output(index)
        return None if self.training.is_field else 0

    def _get_submodel(self, index: int | str) -> TreeFunction:
        surrogate = self.fit.surrogate
        return surrogate.submodels[surrogate.output_locations[self._read_output(index)][0]]

    def _get_search_path(self, index: int | str) -> Array:
        """Return the complexity and the score of each step, with shape (steps, 2)."""
        submodel_index = self.fit.surrogate.output_locations[self._read_output(index)][0]
        steps = self.fit.paths[submodel_index] if submodel_index < len(self.fit.paths) else ()
        return np.array([(step.complexity, step.score) for step in steps]).reshape(-1, 2)

    def summary(self) -> Summary:
        return description.summarize_fit(self)


@storage.register_reader("regression")
def _load_result(content: Any, distribution: Any = None) -> TreeTensorResult:
    return TreeTensorResult(*restore_result(content, distribution), content["aim"])
