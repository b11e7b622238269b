"""Carries out commands on this machine's storage. A cluster's head does so too, for the user's `Remote`.

PyTorch and matplotlib are imported only by what needs them, so that `status` and `export` answer at once.
"""

from contextlib import ExitStack
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cl_core.errors import InputError
from orchestration.console.terminal import Terminal
from orchestration.model.integrity import DESCRIPTION, read_model
from orchestration.storage.documents import damage_in
from orchestration.storage.folder import Folder
from orchestration.storage.record import EXPORTED_MODEL, RESULTS, holds_a_run, trial_folder
from orchestration.storage.record_types import (
    ComparisonRecord,
    RunRecord,
    SweepRecord,
    load_record,
    named_record,
)
from orchestration.storage.status import status_rows
from orchestration.storage.store import Store, require_plain_name
from orchestration.studies.deletion import carry_out, plan_deletion
from orchestration.studies.plans import (
    Plan,
    Result,
    ResumePlan,
)
from orchestration.studies.resuming import check_overrides, stored_plan
from orchestration.studies.trial import folder_name
from orchestration.tracking.tracker import Tracker

_ACCEPT = "accept_changed_code"


class Executor:
    def __init__(self, store: Store, no_ray: bool | None = False) -> None:
        """With `no_ray` at None, a resumed run uses Ray as it did before."""
        self.store, self.no_ray = store, no_ray

    def __str__(self) -> str:
        return str(self.store.root)

    def submit(self, name: str, plan: Plan) -> Result:
        """Train what the plan still lacks, in the folder of this name."""
        require_plain_name(name)
        no_ray = self.no_ray
        if isinstance(plan, ResumePlan):
            began_without_ray = named_record(self.store, name).no_ray
            if no_ray is None:
                no_ray = began_without_ray and str(plan.overrides.get("workers", 1)) in ("1", "auto")
            elif no_ray:
                plan = ResumePlan(overrides={"workers": "auto"} | plan.overrides)
            if plan.overrides:
                check_overrides(self.store, name, plan.overrides)
        from orchestration.studies.conduct import conduct
        from orchestration.studies.session import open_session

        with open_session(self.store, name, bool(no_ray)) as session:
            if isinstance(plan, ResumePlan):
                plan = stored_plan(self.store, name, plan.overrides)
            # A sweep's trials are recorded just before the sweep itself, and Ray's scratch folder is ours.
            elif not holds_a_run(session.root) and set(session.root.names()) - {"trials", ".ray"}:
                raise InputError(f"{session.root} holds files that are not a run. Use another --name.")
            session.accepts_changed_code = any(_is_true(each.get(_ACCEPT, False)) for each in plan.recipes())
            # It holds for this command only, so it is not stored.
            plan = plan.with_settings(lambda settings: {key: settings[key] for key in settings if key != _ACCEPT})
            session.anew = plan.overwrite and holds_a_run(session.root)
            return conduct(session, plan)

    def delete(self, names: list[str]) -> list[str]:
        """Delete all of these runs and `COMPARISON/RECIPE`s, or none. Returns warnings."""
        parts: dict[str, set[str]] = {}
        for name, _, recipe in (text.partition("/") for text in names):
            plan_deletion(self.store, name, [recipe] if recipe else None)  # refuses before a lease is written there
            parts.setdefault(name, set()).add(recipe)
        warnings: list[str] = []
        with ExitStack() as leases:
            for name in parts:
                leases.enter_context(self.store.lock(name, remedy="Stop it first."))
            deletions = [plan_deletion(self.store, name, None if "" in own else own) for name, own in parts.items()]
            try:
                carry_out(self.store, deletions, warnings.append)
                for name in (name for name, each in zip(parts, deletions, strict=True) if not each.remaining):
                    self.store.log(name).unlink(missing_ok=True)
            except OSError as error:
                raise InputError(
                    f"{', '.join(parts)} could not be deleted whole: {error}. Mend that, and repeat."
                ) from None
        return warnings

    def status(self, name: str | None) -> list[dict[str, Any]]:
        return status_rows(self.store, name)

    def finished_trials(self, name: str) -> set[str]:
        """The names of its finished trials. Empty if it was never started."""
        trials = self.store.folder(name) / "trials"
        return {trial for trial in trials.names() if (trials / trial).has(RESULTS)}

    def model_files(self, name: str) -> dict[str, bytes]:
        """The exported model of a run, of `SWEEP/TRIAL`, or of the first seed of a sweep's chosen values."""
        name, _, trial = name.partition("/")
        record, run, command = named_record(self.store, name), self.store.folder(name), self.store.command
        if trial or not isinstance(record, RunRecord):
            listed = [] if isinstance(record, RunRecord) else record.trials
            chosen = record.chosen if isinstance(record, SweepRecord) else None
            spellings = (trial, folder_name(trial))  # a class's capitals, for one, are not in its folder's name
            wanted = [each.name for each in listed if (each.name in spellings if trial else each.values == chosen)]
            if not wanted:
                problem = f"has no trial {trial!r}" if trial else "has chosen no trial"
                raise InputError(f"{name} {problem}. `{command('status', name)}` lists them; name one as {name}/TRIAL.")
            run = trial_folder(run, wanted[0])
        if not run.has(RESULTS):
            raise InputError(f"{run} is not finished. Finish it with: {command('resume', name)}")
        model = run / EXPORTED_MODEL
        _, files = read_model(model, f"Rebuild it with: {command('resume', name)}")
        return files | {DESCRIPTION: model.read(DESCRIPTION)}

    def report(self, names: list[str], out: Folder, terminal: Terminal) -> None:
        """Write a report on these runs and sweeps into `out`, and send it to MLflow."""
        for name in names:
            damage_in(named_record, self.store, name)  # refuses an unknown name before the slow imports
        from orchestration.reporting.files import report_files
        from orchestration.reporting.groups import run_folders
        from orchestration.reporting.page import write_report
        from orchestration.reporting.ranking import Ranking

        folders, leading = run_folders(self.store, names), []
        root = self.store.folder(names[0])
        if len(names) == 1 and folders != [root] and isinstance(record := load_record(root), ComparisonRecord):
            ranking = Ranking(record, root)
            folders, leading = ranking.folders(), ranking.tables()
        tables, notes = write_report(", ".join(names), folders, out, leading)
        terminal.wide_table(tables[0].headings, tables[0].rows)
        for note in notes:
            terminal.warn(note)
        under = "report" if len(names) == 1 else f"report-{out.path.split('/')[-1]}"
        for name in names:
            tracker = Tracker(self.store, name, terminal.warn)
            if not self.store.is_live(name):  # else its own process is syncing
                tracker.sync(final=True)
            tracker.attach(out, report_files(out), under)


def _is_true(value: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise InputError(f"{_ACCEPT} is {value!r}, but it should be true or false.") from None
