"""Make runs of five third-party solvers, in the form that `simulators.py` reads. They steered no choice.

pip install cantera pandapower pvlib scikit-fem wntr
python tests/benchmarks/solvers.py DIRECTORY
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import openturns as ot

RUNS = 1200


def fin():
    """scikit-fem: the hottest point of a plate with six materials, three heat sources and two cooled sides."""
    import skfem
    from skfem.helpers import dot, grad

    mesh = skfem.MeshQuad.init_tensor(np.linspace(0, 3, 25), np.linspace(0, 2, 17))
    basis = skfem.Basis(mesh, skfem.ElementQuad1())
    blocks = [
        skfem.BilinearForm(lambda u, v, w, k=k: dot(grad(u), grad(v)) * (w.x[0] // 1 + 3 * (w.x[1] // 1) == k))
        for k in range(6)
    ]
    blocks = [form.assemble(basis) for form in blocks]
    for side in (lambda x: x[0] == 0, lambda x: x[1] == 2):
        blocks.append(skfem.BilinearForm(lambda u, v, w: u * v).assemble(basis.boundary(side)))

    def run(p):
        def heat(v, w):
            centres = [(0.6, p[11]), (1.5, p[12]), (p[13], 0.5)]
            return v * sum(
                p[8 + k] * np.exp(-((w.x[0] - a) ** 2 + (w.x[1] - b) ** 2) / 0.05) for k, (a, b) in enumerate(centres)
            )

        return skfem.solve(
            sum(k * block for k, block in zip(p, blocks, strict=False)), skfem.LinearForm(heat).assemble(basis)
        ).max()

    return (
        run,
        [["LogNormal", 0, 0.5]] * 6
        + [["Uniform", 1, 10]] * 2
        + [["Uniform", 5, 20]] * 3
        + [["Uniform", 0.3, 1.7]] * 2
        + [["Uniform", 1.8, 2.8]],
        250,
    )


def nitric_oxide():
    """Cantera: nitric oxide after 20 ms in the burnt gas of a diluted methane and hydrogen flame."""
    import cantera

    gas = cantera.Solution("gri30.yaml")

    def run(p):
        gas.set_equivalence_ratio(p[2], {"CH4": 1 - p[3], "H2": p[3]}, {"O2": 1, "N2": 3.76, "H2O": p[4], "CO2": p[5]})
        gas.TP = p[0], p[1] * 1e5
        gas.equilibrate("HP")
        gas.TPX = (
            gas.T - p[6],
            gas.P,
            {name: x for name, x in gas.mole_fraction_dict().items() if name == "N2" or "N" not in name},
        )
        for reaction, factor in zip((177, 178, 184), p[7:], strict=True):
            gas.set_multiplier(factor, reaction)
        reactor = cantera.IdealGasConstPressureReactor(gas, clone=False)
        cantera.ReactorNet([reactor]).advance(0.02)
        return 1e6 * gas["NO"].X[0]

    marginal_specs = [
        ["Uniform", 400, 800],
        ["Uniform", 2, 25],
        ["Uniform", 0.5, 1.15],
        ["Uniform", 0, 0.5],
        ["Uniform", 0, 0.4],
    ]
    return run, [*marginal_specs, ["Uniform", 0, 0.3], ["Uniform", 0, 150], *[["LogNormal", 0, 0.3]] * 3], 200


def pressure():
    """EPANET, through WNTR: the minimum pressure over a day in its first example network."""
    import wntr

    network = wntr.network.WaterNetworkModel("Net1")
    demands = [node.demand_timeseries_list[0] for _, node in network.junctions() if node.base_demand]
    bases, directory = [demand.base_value for demand in demands], tempfile.mkdtemp()

    def run(p):
        for demand, base, factor in zip(demands, bases, p, strict=False):
            demand.base_value = base * factor
        for (_, pipe), roughness in zip(network.pipes(), p[8:], strict=True):
            pipe.roughness = roughness
        results = wntr.sim.EpanetSimulator(network).run_sim(f"{directory}/run")
        return results.node["pressure"][network.junction_name_list].to_numpy().min()

    return run, [["LogNormal", 0, 0.25]] * 8 + [["Uniform", 60, 130]] * 12, 300


def voltage():
    """pandapower: the lowest voltage in the 33-bus feeder, with uncertain loads and three generators."""
    import pandapower
    import pandapower.networks

    network = pandapower.networks.case33bw()
    loads = network.load[["p_mw", "q_mvar"]].to_numpy().copy()
    for bus in (13, 24, 30):
        pandapower.create_sgen(network, bus, 0.0)

    def run(p):
        network.load[["p_mw", "q_mvar"]] = loads * np.repeat(p[:16], 2)[:, None] * p[16]
        network.sgen["p_mw"] = p[17:]
        pandapower.runpp(network, numba=False)
        return network.res_bus.vm_pu.min()

    return run, [["LogNormal", 0, 0.3]] * 16 + [["Uniform", 0.6, 1.3]] + [["Beta", 1.2, 1.5, 0, 1.2]] * 3, 300


def module_power():
    """pvlib: the maximum power of a solar module by the single-diode model, then clipped by an inverter."""
    import pvlib

    def run(p):
        cell = pvlib.temperature.faiman(p[0], p[1], p[2])
        circuit = pvlib.pvsystem.calcparams_desoto(p[0], cell, 0.004, *p[3:8])
        return float(pvlib.inverter.pvwatts(pvlib.pvsystem.singlediode(*circuit)["p_mp"], p[8]))

    weather = [["Beta", 2, 1.5, 20, 1100], ["Normal", 18, 8], ["WeibullMin", 3.5, 2, 0]]
    module = [
        ["Normal", 1.6, 0.06],
        ["Normal", 9, 0.3],
        ["LogNormal", -23, 0.8],
        ["LogNormal", 5.5, 0.6],
        ["Uniform", 0.2, 0.7],
    ]
    return run, [*weather, *module, ["Uniform", 190, 270]], 150


def main(directory):
    directory.mkdir(exist_ok=True)
    problems = {}
    for solver in (fin, nitric_oxide, pressure, voltage, module_power):
        run, marginal_specs, size = solver()
        ot.RandomGenerator.SetSeed(0)
        x = np.array(
            ot.JointDistribution([getattr(ot, name)(*values) for name, *values in marginal_specs]).getSample(RUNS)
        )
        np.savetxt(
            directory / f"{solver.__name__}.csv",
            np.column_stack([x, [run(p) for p in x]]),
            delimiter=",",
            header="x, y",
        )
        problems[solver.__name__] = {"outputs": 1, "law": marginal_specs, "size": size}
    (directory / "problems.json").write_text(json.dumps(problems))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
