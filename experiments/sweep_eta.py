"""CPG's trade-off between stability and plasticity (the paper's figure 4).

At η = 1 the experts move only where old tasks' images do not reach. Lowering it lets new tasks learn more, and old
ones be forgotten. Repeat the command to resume, or to add values and seeds.
"""

from orchestration.cli import sweep_script

if __name__ == "__main__":
    sweep_script(__doc__, recipe="cpg/digits", on_gpus="cpg/cifar100-10", eta=("method.eta", "1,0.99,0.98,0.97"))
