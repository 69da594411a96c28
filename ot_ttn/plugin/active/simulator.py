"""The user's model and distribution, as the active learner sees them: one point in, one row of numbers out."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn import storage
from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.data.draws import compute_marginal_quantiles
from ot_ttn.plugin.distribution.standard_space import FromNormal, create_support_map
from ot_ttn.plugin.inputs.frames import Frame, convert_frame
from ot_ttn.plugin.inputs.marginals import is_independent, use_seed
from ot_ttn.plugin.inputs.tables import Table, get_user_names, match_columns, read_table
from ot_ttn.sampling import InputSampler

_FINGERPRINT_LEVELS = np.array([0.013, 0.21, 0.63, 0.97])


@dataclass(frozen=True, eq=False)
class Simulator:
    """Calls `model` at one point, whose coordinates it expects in this `order`."""

    model: Any
    order: Array

    @staticmethod
    def from_model(model: Any, names: Sequence[str]) -> Simulator:
        """Check a model against the `names` of the distribution's inputs."""
        if isinstance(model, ot.OpenTURNSPythonFunction | ot.FunctionImplementation):
            model = ot.Function(model)
        elif isinstance(model, ot.OpenTURNSPythonPointToFieldFunction | ot.PointToFieldFunctionImplementation):
            model = ot.PointToFieldFunction(model)
        if not isinstance(model, ot.Function | ot.PointToFieldFunction):
            if not callable(model):
                raise TypeError(
                    "the model must be an ot.Function, a point-to-field function, a Python callable or None, "
                    f"not a {type(model).__name__}"
                )
            return Simulator(model, np.arange(len(names)))
        if model.getInputDimension() != len(names):
            raise ValueError(f"the model has {model.getInputDimension()} inputs, but the distribution has {len(names)}")
        positions = Table(np.arange(len(names))[None], get_user_names(model.getInputDescription()))
        return Simulator(model, np.argsort(match_columns(positions, names, "the model").values[0]))

    def __call__(self, point: Array) -> Table:
        """Return the outputs as one row. Those of a field run over its components, vertex after vertex."""
        x = point[self.order]
        if isinstance(self.model, ot.Function | ot.PointToFieldFunction):
            return Table(np.array(self.model(ot.Point(x))).reshape(1, -1), None)
        response = self.model(x[None])
        if response is None:
            raise TypeError("the model returned None: it must return the outputs of the rows that it is given")
        response = convert_frame(response, "the model's output")
        if isinstance(response, Frame) and response.ndim == 1 and len(response) > 1:
            response = response.convert_to_row()
        table = read_table(
            response if hasattr(response, "__len__") and np.ndim(response) else [response], "the model's output"
        )
        if not table.values.size:
            raise ValueError("the model returned no output")
        return table if len(table.values) == 1 else Table(table.values.reshape(1, -1), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("simulator", self.order, self.model)

    def get_input_names(self) -> tuple[str, ...] | None:
        """Return the model's own names for its inputs, if it has any."""
        return get_user_names(self.model.getInputDescription()) if hasattr(self.model, "getInputDescription") else None

    def create_zero_output(self) -> ot.Sample | ot.ProcessSample | None:
        """Return zeros with the names and the mesh of the outputs, if they are known before an evaluation."""
        if isinstance(self.model, ot.Function):
            values = ot.Sample(1, self.model.getOutputDimension())
            values.setDescription(self.model.getOutputDescription())
            return values
        if not isinstance(self.model, ot.PointToFieldFunction):
            return None
        mesh = self.model.getOutputMesh()
        values = ot.Sample(mesh.getVerticesNumber(), self.model.getOutputDimension())
        values.setDescription(self.model.getOutputDescription())
        return ot.ProcessSample(mesh, [values])


def create_input_sampler(distribution: ot.Distribution, marginals: tuple[Marginal, ...]) -> InputSampler:
    draw_jointly = None if is_independent(distribution) else partial(_draw_points, distribution)
    return InputSampler(
        marginals, draw_jointly, FromNormal(distribution, marginals), create_support_map(distribution, marginals)
    )


def _draw_points(distribution: ot.Distribution, count: int, rng: np.random.Generator) -> Array:
    with use_seed(int(rng.integers(2**31))):
        return np.array(distribution.getSample(int(count)))


def compute_marginal_fingerprint(marginals: tuple[Marginal, ...], distribution: ot.Distribution) -> list[str]:
    """Return the quantiles and parameters that a checkpoint's header stores, rounded to be the same on any machine."""
    numbers = [value for marginal in marginals for value in marginal.quantile(_FINGERPRINT_LEVELS)]
    if not is_independent(distribution):
        numbers += list(distribution.getParameter()[:1000])
    return [f"{value:.7g}" for value in numbers]


def compute_dependence_fingerprint(marginals: tuple[Marginal, ...], distribution: ot.Distribution) -> Array:
    """Return the log-density at a few points, which tells apart copulas that have the same parameters."""
    if is_independent(distribution):
        return np.zeros(2 * len(_FINGERPRINT_LEVELS))
    rolled = np.array([np.roll(_FINGERPRINT_LEVELS, k) for k in range(len(marginals))])
    levels = np.hstack([rolled, np.broadcast_to(_FINGERPRINT_LEVELS, rolled.shape)])
    points = ot.Sample(compute_marginal_quantiles(marginals, levels))
    return np.ravel(distribution.computeLogPDF(points)).clip(-700, 700)


@storage.register_reader("simulator")
def _unpickle(order: Array, model: Any) -> Simulator:
    """Release 0.2.0 stored an OpenTURNS function as the bytes of its pickle."""
    return Simulator(pickle.loads(model) if isinstance(model, bytes) else model, order)
