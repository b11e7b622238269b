"""`cpg-plus` and `graft` on the laptop benchmark, one after the other in this process."""

from functools import partial

from measures import match

measure = partial(match.measure, runs=[("cpg-plus", []), ("graft", [])])
