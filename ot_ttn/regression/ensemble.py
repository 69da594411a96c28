"""Weighted means of fitted models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.model.grid import Grid
from ot_ttn.model.link import Link
from ot_ttn.regression.config import CONFIG
from ot_ttn.regression.learners.interface import FittedModel, Predictor

ModelsByLearner = Mapping[str, Sequence[FittedModel[Any]]]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The mean of some `members`, the heaviest first, on the scale of a `link`.

    `error` is the mean of their expected errors, and `residuals` that of their leave-one-out residuals.
    """

    members: tuple[Predictor, ...]
    weights: Array
    link: Link | None
    error: float
    residuals: Array

    @property
    def has_only_networks(self) -> bool:
        return all(member.candidate is not None for member in self.members)

    @property
    def network_weight(self) -> float:
        return float(self.weights @ [member.candidate is not None for member in self.members])

    def __call__(self, x: Array | Grid) -> Array:
        """Return the values (rows,) at x (rows, all inputs)."""
        return self.evaluate_latent(x) if self.link is None else self.link(self.evaluate_latent(x))

    def evaluate_latent(self, x: Array | Grid) -> Array:
        """Return the values before the link."""
        grid, cache, values = x if isinstance(x, Grid) else Grid.from_rows(x), dict[Any, Any](), list[Array]()
        for member in self.members:
            latent = member.evaluate_latent(grid, cache)
            if self.link is None:
                latent = latent if member.link is None else member.link(latent)
            elif member.link != self.link:
                latent = self.link.invert(latent if member.link is None else member.link.evaluate_unclipped(latent))
                # A power near or below 0 would magnify without bound the error of a member that passes the pole.
                latent = np.maximum(latent, values[0] - 2)
            values.append(latent)
        return self.weights @ np.array(values)

    def compute_link_derivatives(self, x: Array) -> Array:
        if self.link is None:
            return np.ones(len(x))
        latent, step = self.evaluate_latent(x), 1e-5
        return (self.link(latent + step) - self.link(latent - step)) / (2 * step)


def build_ensemble(models: ModelsByLearner, learner_weights: Mapping[str, float], y: Array) -> Ensemble:
    """Share each learner's weight equally among its models, which were fitted to the targets y.

    The ensemble keeps the link of the heaviest learner's first model, unless that link is nearly linear.
    """
    names = sorted(filter(learner_weights.get, learner_weights), key=lambda name: -learner_weights[name])
    members = [model for name in names for model in models[name]]
    weights = np.array([learner_weights[name] / len(models[name]) for name in names for _ in models[name]])
    link = members[0].predictor.link
    if link is not None and len(members) > 1:
        distances = np.abs(np.quantile(y, [CONFIG.link_gain_quantile, 1 - CONFIG.link_gain_quantile]) - link.pole)
        if distances.all() and abs((link.power - 1) * np.diff(np.log(distances))) < np.log(CONFIG.min_link_gain_ratio):
            link = None
    if link is not None:  # a member without a link may pass a near pole, where the link magnifies its error
        max_error = np.abs(y - link.pole).min() / CONFIG.min_pole_distance
        is_retained = [model.predictor.link is not None or model.error < max_error for model in members]
        members, weights = [m for m, flag in zip(members, is_retained, strict=True) if flag], weights[is_retained]
    weights, count = weights / weights.sum(), min(len(model.residuals) for model in members)
    error, residuals = weights @ [m.error for m in members], weights @ np.array([m.residuals[:count] for m in members])
    return Ensemble(tuple(model.predictor for model in members), weights, link, float(error), residuals)


def build_learner_ensembles(models: ModelsByLearner, y: Array) -> dict[str, Ensemble]:
    """Return the prediction of each learner alone."""
    return {name: build_ensemble(models, {name: 1.0}, y) for name in models}
