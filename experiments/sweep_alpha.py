"""How large CPG's null spaces should be, under the paper's rule.

Singular values below α × the smallest non-zero one count as zero, so a larger α frees more directions and protects
fewer. The spectra span up to ten orders of magnitude, and the experts' have only a few non-zero values, so the defaults
are far apart. Each trial's `protected_rank/*` in MLflow shows what its α did.
"""

from orchestration.cli import sweep_script

if __name__ == "__main__":
    sweep_script(
        __doc__,
        recipe="cpg/digits",
        on_gpus="cpg/cifar100-10",
        fixed=["method.threshold=alpha"],
        alpha_x=("method.alpha_x", "10,1e3,1e5"),
        alpha_a=("method.alpha_a", "1,1e3,1e7"),
    )
