"""Selects how each statistic of a surrogate is computed: by contraction, from draws, or over the training rows."""

import itertools
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ot_ttn import regression
from ot_ttn.arrays import Array, check_size, limit_blas_threads
from ot_ttn.data.draws import resample_indices
from ot_ttn.model import Surrogate
from ot_ttn.model.moments import Moments, compute_block_length, compute_sample_moments
from ot_ttn.model.product_moments import ProductMoments
from ot_ttn.plugin.distribution.blocks import build_block_distribution, learn_blocks
from ot_ttn.plugin.inputs.marginals import create_sampler, use_seed
from ot_ttn.plugin.inputs.training import LOST, Training
from ot_ttn.regression import Options
from ot_ttn.search import Settings
from ot_ttn.sensitivity.distributions import BlockDistribution
from ot_ttn.sensitivity.estimators import estimate_field_conditional_means
from ot_ttn.sensitivity.indices import DependentIndices, ExactIndices

_MOMENT_DRAW_COUNT = 2**20
_SAMPLING_TIMEOUT_SECONDS = 10  # some distributions take milliseconds for one draw
_REFERENCE_POINT_COUNT = 4096
_MAIN_EFFECT_DRAW_COUNT = 2000
# A conditional expectation under dependence is fitted to sampled means.
_EXPECTATION_ROW_COUNT, _EXPECTATION_DRAW_COUNT, _MAX_EXPECTATION_ENTRY_COUNT = 1000, 150, 10**7


class Statistics:
    """`errors` (outputs,) are the relative errors of the fit. `moments_override` replaces `sample_moments`."""

    def __init__(
        self, training: Training, surrogate: Surrogate, errors: Array, moments_override: Moments | None = None
    ) -> None:
        self._training, self._surrogate = training, surrogate
        self._errors, self._moments_override = errors, moments_override

    @property
    def is_exact(self) -> bool:
        return self._training.distribution is not None and self._training.is_independent

    @cached_property
    def product_moments(self) -> ProductMoments:
        return ProductMoments(self._surrogate, self._training.marginals, self._errors)

    @cached_property
    def sample_moments(self) -> Moments:
        """The moments over draws from the given distribution, or over the rows if there is none."""
        if self._moments_override is not None:
            return self._moments_override
        blocks = self._iter_row_blocks() if self._training.distribution is None else self._iter_draw_blocks()
        with limit_blas_threads():
            return compute_sample_moments(self._surrogate, blocks)

    @property
    def mean(self) -> Array:
        return self.product_moments.mean if self.is_exact else self.sample_moments.mean

    @property
    def variances(self) -> Array:
        return self.product_moments.variances if self.is_exact else self.sample_moments.variances

    @cached_property
    def covariance(self) -> Array:
        check_size([self._surrogate.outputs] * 2, "the covariance")
        with limit_blas_threads():
            if self.is_exact and (covariance := self.product_moments.compute_covariance()) is not None:
                return covariance
            factor = self.sample_moments.factor
            if self.is_exact:
                message = "the outputs' trees differ too much to be contracted: their correlations are sampled"
                warnings.warn(message, stacklevel=4)
                sample_variances = self.sample_moments.variances
                factor = factor * np.sqrt(self.variances / np.where(sample_variances > 0, sample_variances, np.inf))
            return factor.T @ factor

    def draw_reference_points(self) -> Array | None:
        """Return a few thousand points of the distribution; None if it is the product of given marginals."""
        data = self._training
        if data.distribution is None:
            return data.x[resample_indices(data.weights, _REFERENCE_POINT_COUNT, np.random.default_rng(0))]
        if data.is_independent:
            return None
        return np.vstack([x for x, _ in itertools.islice(self._iter_draw_blocks(), 3)])

    def find_heavy_tailed_inputs(self, order: int) -> list[str]:
        """Return the names of the inputs whose tails make the mean (`order` 1) or the variance (`order` 2) infinite."""
        if self._training.distribution is None:
            return []
        return sorted({self._training.input_names[k] for k in self.product_moments.find_heavy_tailed_inputs(order)})

    def check_finite_moment(self, order: int) -> None:
        if names := self.find_heavy_tailed_inputs(order):
            moment = "mean" if order == 1 else "variance"
            raise ValueError(
                f"the metamodel has no finite {moment}: it grows too fast in the heavy tail of {', '.join(names)}"
            )

    @cached_property
    def indices(self) -> ExactIndices | DependentIndices:
        if self._training.is_independent:
            return ExactIndices(self.product_moments.anovas)
        return DependentIndices(self._surrogate, lambda: self.product_moments.flattened, self._block_distribution)

    def compute_main_effect(self, input_index: int, values: Array) -> Array:
        """Return the conditional means (values, outputs) of the outputs, given each of `values` of one input."""
        x = values[:, None]
        with limit_blas_threads():
            if self._training.is_independent:
                return self.product_moments.flattened.condition_on_inputs([input_index])(x)
            return estimate_field_conditional_means(
                self._surrogate, self._block_distribution, [input_index], x, _MAIN_EFFECT_DRAW_COUNT, True
            )

    def compute_conditional_expectation(self, inputs: list[int]) -> tuple[Training, Surrogate]:
        """Return the training data of `inputs`, and the mean of the surrogate over the other inputs."""
        training = self._training.select_inputs(inputs)
        if self._training.is_independent:
            return training, self.product_moments.flattened.condition_on_inputs(inputs)
        distribution = self._block_distribution
        row_count = min(_EXPECTATION_ROW_COUNT, _MAX_EXPECTATION_ENTRY_COUNT // self._surrogate.outputs)
        with limit_blas_threads():
            x = distribution.to_values(distribution.sample_states(row_count, 0))[:, inputs]
            y = estimate_field_conditional_means(
                self._surrogate, distribution, inputs, x, _EXPECTATION_DRAW_COUNT, False
            )
        problem = replace(training, x=x, y=y, weights=np.ones(len(x))).build_problem(Options(validate=False))
        return training, regression.fit(problem, Settings(0, progress=False)).surrogate

    @cached_property
    def _block_distribution(self) -> BlockDistribution:
        """The distribution in a form that can be sampled conditionally. If none is given, it is learned."""
        data = self._training
        with limit_blas_threads():
            if data.distribution is not None or data.distribution_fidelity == LOST:
                return build_block_distribution(data.build_distribution(), data.marginals)
            try:
                blocks = learn_blocks(data.x, data.weights, data.marginals, list(range(data.x.shape[1])))
                return BlockDistribution(blocks)
            except ValueError as error:
                message = f"no distribution was given, and none can be learned from the rows: {error}"
                raise ValueError(message) from error

    def _iter_row_blocks(self) -> Iterator[tuple[Array, Array]]:
        x, weights, length = self._training.x, self._training.weights, compute_block_length(self._surrogate)
        for start in range(0, len(x), length):
            yield x[start : start + length], weights[start : start + length]

    def _iter_draw_blocks(self) -> Iterator[tuple[Array, Array]]:
        """Yield fixed draws and their weights, in growing blocks. The state of `ot.RandomGenerator` is preserved."""
        draw_rows = create_sampler(self._training.build_distribution(), self._training.marginals)
        max_length = compute_block_length(self._surrogate)
        start_time, draw_count = time.process_time(), 0
        while draw_count < _MOMENT_DRAW_COUNT and time.process_time() - start_time < _SAMPLING_TIMEOUT_SECONDS:
            length = min(max(1024, draw_count), max_length, _MOMENT_DRAW_COUNT - draw_count)
            with use_seed(draw_count):
                x = draw_rows(length)
            draw_count += length
            yield x, np.ones(length)
        if draw_count < _MOMENT_DRAW_COUNT // 16:
            warnings.warn(f"the distribution is slow to sample: the moments use only {draw_count} draws", stacklevel=2)
