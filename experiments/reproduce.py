"""Run a table or figure of a paper, and print our figures beside the published ones.

With no argument, it lists them. Only the runs that are missing are trained, so repeat the command to resume.
"""

from orchestration.cli import reproduce_script

if __name__ == "__main__":
    reproduce_script(__doc__)
