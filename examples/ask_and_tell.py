"""
A simulator behind a batch queue
================================

Here the simulator is an external program. It reads and writes text files, answers in any order, and sometimes
fails. The study asks for points, is stopped while some are in the queue, and is resumed from its checkpoint.
"""

# %%
# The program computes the deflection of a beam. Its solver diverges under the highest loads.
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import openturns as ot
from openturns.viewer import View

import ot_ttn

PROGRAM = """
import sys
for line in reversed(open(sys.argv[1]).readlines()):
    E, F, L = map(float, line.split())
    deflection = float("nan") if F > 380 else F * L**3 / (3 * E * 1.45e-7)
    print(f"{E:.7g} {F:.7g} {L:.7g} {deflection:.7g}")
"""
workspace = tempfile.TemporaryDirectory()
directory = Path(workspace.name)
(directory / "beam.py").write_text(PROGRAM)


def submit_job(X):
    np.savetxt(directory / "job.txt", X, fmt="%.7g")


def collect_results():
    job = subprocess.run(
        [sys.executable, "beam.py", "job.txt"], cwd=directory, capture_output=True, text=True, check=True
    )
    table = np.loadtxt(job.stdout.splitlines(), ndmin=2)
    return table[:, :3], table[:, 3]


# %%
# Every process that takes part builds the learner in the same way. The checkpoint holds the rest.
distribution = ot.JointDistribution([ot.Uniform(60e9, 75e9), ot.Uniform(200, 400), ot.Uniform(2.0, 3.0)])
distribution.setDescription(["E", "F", "L"])


def open_study():
    return ot_ttn.ActiveTreeTensorAlgorithm(None, distribution, budget=48, seed=0, checkpoint=directory / "beam.study")


# %%
# On the first day one job comes back, and a second is still in the queue when the script ends.
learner = open_study()
submit_job(learner.ask(16))
learner.tell(*collect_results())
submit_job(learner.ask(16))
del learner

# %%
# Days later, the checkpoint still lists the pending points. The study continues until ``ask`` returns none.
learner = open_study()
pending = learner.getPendingSample()
print(len(pending), "runs are pending")
learner.tell(*collect_results())
while len(X := learner.ask(8)):
    submit_job(X)
    learner.tell(*collect_results())

result, failed = learner.getResult(), learner.getFailedSample()
print(result.getStopReason())
print(f"estimated error: {result.getErrorEstimate()[0]:.1e}")
workspace.cleanup()

# %%
# Failed runs are kept, and later points stay away from them.
graph = ot.Graph("The runs of the study", "F", "L")
graph.add(ot.Cloud(result.getInputSample().getMarginal([1, 2]), "blue", "circle", "finished"))
graph.add(ot.Cloud(failed.getMarginal([1, 2]), "red", "times", "failed"))
graph.setLegendPosition("upper left")
graph.setLegendCorner([1.0, 1.0])
view = View(graph)
