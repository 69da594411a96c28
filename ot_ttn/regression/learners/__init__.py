"""The kinds of model that a regression tries and stacks. To add one, write its file and list it here."""

from typing import Any

from ot_ttn.regression.learners.interface import FittedModel, Learner, Task
from ot_ttn.regression.learners.matern.derivative_learner import DerivativeMaternLearner
from ot_ttn.regression.learners.matern.learner import MaternLearner
from ot_ttn.regression.learners.product_kernel import ProductKernelLearner
from ot_ttn.regression.learners.sparse_polynomial import SparsePolynomialLearner
from ot_ttn.regression.learners.tree_network.learner import TreeNetworkLearner

LEARNERS: tuple[Learner[Any], ...] = (
    SparsePolynomialLearner(),
    MaternLearner(smoothness=3),
    MaternLearner(smoothness=5),
    DerivativeMaternLearner(),
    ProductKernelLearner(),
    TreeNetworkLearner(),
)

__all__ = ["LEARNERS", "FittedModel", "Learner", "SparsePolynomialLearner", "Task", "TreeNetworkLearner"]
