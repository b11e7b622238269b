"""The settings reference, made from the settings themselves. `make docs` writes it."""

from pydantic.fields import FieldInfo

from cl_core.methods import METHODS
from cl_core.settings import GENERAL_LIMITS, Bounds, first_task_affected
from orchestration.config.resolve import known_fields
from orchestration.config.schema import Config
from orchestration.console.formats import show_value

_INTRODUCTION = f"""# Settings

Set these in a [recipe](recipes.md) or as `key=value`. The last override wins. An unknown key is an error, and so is
one that the other values would leave without effect. Recipes change many of the defaults below; a run's
`config.yaml` has the values that it used.

"Matters" is the first task whose result a setting can change. A sweep trains task 1 once for all trials that differ
only from task 2 on, and a run may be resumed with other values of those that never matter.

A number outside its "limits" is refused before anything starts; a round bracket excludes its end. Where your own
method states no limit, whole numbers may reach ±{GENERAL_LIMITS[int]:g}, and others ±{GENERAL_LIMITS[float]:g}.
A search takes at most a million `points`, and 1,000 `per_round`. Sizes within their limits can still exceed
the memory together: if the system refuses the allocation, the message lists them.

`make docs` generates this page.
"""


def settings_reference() -> str:
    general = {key: field for key, field in known_fields(Config, "cpg").items() if not key.startswith("method.")}
    groups: dict[str, list[str]] = {}
    for key, field in sorted(general.items(), key=lambda item: "." in item[0]):
        groups.setdefault(key.partition(".")[0] if "." in key else "General", []).append(_row(key, field))
    described: dict[str, str] = {}
    keys: dict[str, set[str]] = {}
    for method in METHODS:
        fields = {key: field for key, field in known_fields(Config, method).items() if key.startswith("method.")}
        rows = [_row(key, field) for key, field in fields.items()]
        relatives = [name for name in keys if keys[name] <= fields.keys() and len(set(rows) & set(groups[name])) > 4]
        title = f"method.name={method}"
        keys[title] = set(fields)
        described[title] = f"As `{relatives[0]}`, except:\n\n" if relatives else ""
        groups[title] = [row for row in rows if not relatives or row not in groups[relatives[0]]]
    heading = "| key | default | limits | matters | meaning |\n|---|---|---|---|---|\n"
    tables = (f"\n## {title}\n\n{described.get(title, '')}{heading}{''.join(rows)}" for title, rows in groups.items())
    return _INTRODUCTION + "".join(tables)


def _row(key: str, field: FieldInfo) -> str:
    first = first_task_affected(field)
    default = "" if field.is_required() else f"`{show_value(field.get_default(call_default_factory=True))}`"
    matters = {1: "", 2: "from task 2"}.get(int(min(first, 3)), "never")
    return f"| `{key}` | {default} | {_limits(field)} | {matters} | {' '.join((field.description or '').split())} |\n"


def _limits(field: FieldInfo) -> str:
    def shown(number: float | None) -> str:
        power = isinstance(number, int) and number > 2**32 and number.bit_count() == 1
        return f"2^{int(number or 0).bit_length() - 1}" if power else f"{number:g}"

    if (bounds := Bounds.of(field)) == Bounds():
        return ""
    low = f"[{shown(bounds.ge)}" if bounds.gt is None else f"({shown(bounds.gt)}"
    high = f"{shown(bounds.le)}]" if bounds.lt is None else f"{shown(bounds.lt)})"
    return f"{low}, {high}"
