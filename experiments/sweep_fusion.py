"""How EvoPrompt should blend what it has just learned with what it knew.

λ_base is the new memory's share. The attribution adjustment raises it for units that the new task uses and lowers it
for those that old tasks use: at strength 0 not at all, and at 1 as in the paper.
"""

from orchestration.cli import sweep_script

if __name__ == "__main__":
    sweep_script(
        __doc__,
        recipe="evoprompt-s/digits",
        on_gpus="evoprompt/cifar100-10",
        lambda_base=("method.lambda_base", "0.1,0.3,0.5"),
        strength=("method.attribution_strength", "0,1"),
    )
