"""`cpg-plus` and a lean form of `graft` on the laptop benchmark, one after the other in this process."""

from functools import partial

from measures import match

measure = partial(match.measure, runs=[("cpg-plus", []), ("graft", ["method.train_later_tasks=false"])])
