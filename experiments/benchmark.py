"""What a result costs. Each measure prints ratios from one run, on a GPU if there is one.

cpu      on one core, the frozen pass and two training steps against timm in float32, and a run from the feature cache
step     a training step of CPG, against a plain implementation and the frozen backbone
match    the time in which a one-epoch cpg-plus reaches cpg's accuracy
graft    the time in which graft reaches cpg-plus's accuracy
predict  the time of graft's prediction, against the plain backbone's
"""

import argparse
from importlib import import_module

from cl_core.errors import InputError

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=[line.split()[0] for line in __doc__.splitlines()[2:]])
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the measure's recipes")
    arguments = parser.parse_args()
    try:
        import_module(f"measures.{arguments.measure}").measure(arguments.overrides)
    except InputError as error:
        parser.exit(2, f"error: {error}\n")
