"""Taking a run to its end, with its checkpoints, log and plot, and stopping on a signal."""

import math
from collections.abc import Callable

from signbit.training import checkpoint, history
from signbit.training.cluster import Cluster
from signbit.training.folder import Pacer, RunFolder
from signbit.training.history import Epoch
from signbit.training.run import Run
from signbit.training.search.halving import Search
from signbit.training.signals import Interrupted, deferred_signals

# An epoch that lasts longer than this gets checkpoints along the way.
SECONDS_AT_RISK = 300


class Driver:
    """Takes a run to its end, and keeps its folder up to date on the way.

    In a search it writes only checkpoints, since the model may yet lose or turn out too large.
    """

    def __init__(
        self, run: Run, folder: RunFolder, cluster: Cluster, search: Search | None
    ) -> None:
        self._run, self._folder, self._cluster, self._search = run, folder, cluster, search
        self._checkpoints, self._plots = Pacer(), Pacer()
        self._exported: Epoch | None = None

    def drive(self, on_step: Callable[[int, int], None], on_epoch: Callable[[Epoch], None]) -> None:
        run, search = self._run, self._search
        with deferred_signals() as signals:
            while not run.is_finished:
                for _ in run.steps():
                    on_step(*search.progress(run) if search else (run.steps_done, run.total_steps))
                    self._save_if_due(signals, SECONDS_AT_RISK)
                epoch = run.finish_epoch()
                if not run.is_finished:
                    # No log is left without a checkpoint, so --resume can tell it from a user's.
                    self._save_if_due(signals, 0, is_needed=epoch.epoch == 1)
                    if not search:
                        self._cluster.on_leader(self._record)
                on_epoch(epoch)
            self._save()
        if search:  # a late signal would otherwise be lost, and the next trial begin
            self._save_if_due(signals, math.inf)

    def publish(self) -> None:
        """Write all else that the finished run leaves in its folder."""
        self._export()
        self._draw()
        if self._search:
            self._search.save_results(self._run.recipe, self._folder)

    def _record(self) -> None:
        self._folder.update_log(self._run.history)
        if self._plots.is_due():
            self._draw()

    def _draw(self) -> None:
        with self._plots.timing():
            history.plot(self._run.history, self._folder.plot)

    def _save_if_due(self, signals: list[int], at_least: float, is_needed: bool = False) -> None:
        # Signals and clocks differ between processes, which must all save at the same step.
        own = max(signals, default=0), is_needed or self._checkpoints.is_due(at_least)
        signal, due = self._cluster.gather(*own).max(0)
        if signal or due:
            self._save()
        if signal:
            epoch = min(len(self._run.history) + 1, self._run.recipe.epochs)
            trial = f" of trial {len(self._search.trials) + 1}" if self._search else ""
            raise Interrupted(
                f"stopped in epoch {epoch}{trial}, with nothing lost. "
                "Run the same command with --resume to go on.",
                int(signal),
            )

    def _save(self) -> None:
        with self._checkpoints.timing():
            state = self._run.state() | ({"search": self._search.state()} if self._search else {})
            self._cluster.on_leader(lambda: checkpoint.save(state, self._folder.checkpoint))
            if not self._search:
                self._cluster.on_leader(self._export)

    def _export(self) -> None:
        if self._run.best is not self._exported:
            self._folder.save_model(self._run.best_model())
            self._exported = self._run.best
        self._folder.update_log(self._run.history)
