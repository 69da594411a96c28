"""
A finite-element solver
=======================

The maximum stress in a tapered cantilever bracket, computed by scikit-fem (``pip install scikit-fem``). Its shape
and its loads are uncertain, and the hot spot moves with them, so the output has kinks and no formula.
"""

# %%
import numpy as np
import openturns as ot
import skfem
from openturns.viewer import View
from skfem.helpers import sym_grad
from skfem.models.elasticity import linear_elasticity, linear_stress, plane_stress

import ot_ttn

GRID = skfem.MeshQuad.init_tensor(np.linspace(0, 1, 17), np.linspace(-0.5, 0.5, 5))


def compute_max_stress(inputs):
    """Von Mises' stress in MPa, for lengths in mm and forces in N."""
    length, root, tip, waist, thickness, poisson, tension, shear = inputs
    s, t = GRID.p
    height = root + (tip - root) * s - waist * np.sin(np.pi * s)
    basis = skfem.Basis(
        skfem.MeshQuad(np.array([length * s, height * t]), GRID.t), skfem.ElementVector(skfem.ElementQuad1())
    )
    material = plane_stress(70e3, poisson)
    loads = basis.zeros()
    loads[basis.nodal_dofs[:, s == 1]] = np.outer([tension, shear], [1, 2, 2, 2, 1]) / (8 * thickness)
    clamped = basis.nodal_dofs[:, s == 0].ravel()
    displacement = skfem.solve(*skfem.condense(linear_elasticity(*material).assemble(basis), loads, D=clamped))
    (xx, xy), (_, yy) = linear_stress(*material)(sym_grad(basis.interpolate(displacement)))
    return [np.sqrt(xx**2 - xx * yy + yy**2 + 3 * xy**2).max()]


marginals = {
    "length": ot.Uniform(150, 250),
    "root": ot.Uniform(40, 60),
    "tip": ot.Uniform(15, 35),
    "waist": ot.Uniform(0, 12),
    "thickness": ot.Normal(5, 0.2),
    "poisson": ot.Triangular(0.28, 0.33, 0.36),
    "tension": ot.Normal(0, 2000),
    "shear": ot.Gumbel(250, 900),
}
distribution = ot.JointDistribution(list(marginals.values()))
distribution.setDescription(list(marginals))
solver = ot.PythonFunction(8, 1, compute_max_stress)
solver.setOutputDescription(["stress"])

# %%
# One call on 150 runs.
ot.RandomGenerator.SetSeed(0)
X = ot.LHSExperiment(distribution, 150).generate()
Y = solver(X)
algorithm = ot_ttn.TreeTensorAlgorithm(X, Y, distribution)
algorithm.run()
result = algorithm.getResult()
print(result)

# %%
# Kriging on the same runs, and both on 200 new ones.
scales = X.computeStandardDeviation()
fitter = ot.GaussianProcessFitter(X, Y, ot.MaternModel(3 * scales, 2.5), ot.ConstantBasisFactory(8).build())
fitter.setOptimizationBounds(ot.Interval(0.1 * scales, 300 * scales))
fitter.run()
kriging = ot.GaussianProcessRegression(fitter.getResult())
kriging.run()

X_test = distribution.getSample(200)
Y_test = np.array(solver(X_test))
metamodels = {"tree tensor network": result.getMetaModel(), "kriging": kriging.getResult().getMetaModel()}
errors = {name: np.sqrt(np.mean((np.array(f(X_test)) - Y_test) ** 2)) / Y_test.std() for name, f in metamodels.items()}
for name, error in errors.items():
    print(f"{name}: test error {error:.3f}")

# %%
view = View(ot_ttn.TreeTensorSobolIndices(result).draw())
