"""Successive halving: many candidates train briefly, the better half for longer, and so on.

Each trial is an ordinary run from the start, with the whole schedule shortened to its epochs. A run
that is merely cut short would misjudge narrow weights, whose error stays high until the rate falls.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from typing import Any

from signbit.data import Dataset
from signbit.errors import require
from signbit.files import replacing
from signbit.training.cluster import Cluster
from signbit.training.folder import RunFolder
from signbit.training.holdout import hold_out
from signbit.training.recipes import Recipe
from signbit.training.run import Run
from signbit.training.search.budget import Budget
from signbit.training.search.sizing import Candidate, Sizer, needs_of
from signbit.training.search.trials import Trial, plot


def rounds(candidates: int, epochs: int, effort: float) -> list[tuple[int, int]]:
    """How many candidates train in each round, and for how many epochs. The last is the full run.

    >>> rounds(9, 40, effort=4)
    [(9, 4), (4, 10), (2, 20), (1, 40)]
    """
    spare, planned = int((effort - 1) * epochs), [(0, 0)]
    count = min(candidates, spare)
    while count > 1:
        share = spare // (count.bit_length() - 1)  # among the rounds that are left
        length = min(max(1, share // count), epochs // 2)
        if length > planned[-1][1]:
            planned.append((count, length))
            spare -= count * length
        count //= 2
        if spare < count:
            break
    return [*planned[1:], (1, epochs)]


class Search:
    """Says what to train next, from the trials so far. It goes on from its `state`.

    >>> for recipe in search.recipes():
    ...     search.record(trained(recipe))
    """

    def __init__(
        self,
        recipe: Recipe,
        dataset: Dataset,
        budget: Budget,
        cluster: Cluster,
        state: dict[str, Any] | None = None,
    ) -> None:
        self._recipe, self._dataset, self._cluster = recipe, dataset, cluster
        self.budget = budget
        if state is None:
            state = cluster.on_leader(self._first_state)
        self._beginning = {key: state[key] for key in ("recipe", "budget", "rounds")}
        self._candidates = {each["family"]: Candidate(**each) for each in state["candidates"]}
        self.trials = [Trial(**each) for each in state["trials"]]

    @property
    def rounds(self) -> list[tuple[int, int]]:
        return self._beginning["rounds"]

    def state(self) -> dict[str, Any]:
        """All that going on needs, as plain values."""
        return self._beginning | {
            "candidates": [asdict(each) for each in self._candidates.values()],
            "trials": [asdict(each) for each in self.trials],
        }

    def recipes(self) -> Iterator[Recipe]:
        """That of each trial in turn, until a full run has given a model that fits."""
        while upcoming := self._upcoming():
            candidate, epochs = upcoming
            yield self._recipe.changed(**candidate.changes, epochs=epochs)

    def record(self, run: Run) -> Trial:
        """Take the result of the last recipe. A candidate that training made too large shrinks."""
        upcoming, best = self._upcoming(), run.best
        assert upcoming and best
        assert best.validation_error is not None and best.validation_loss is not None
        candidate, epochs = upcoming
        needs = self._cluster.on_leader(lambda: needs_of(run.best_model().graph, self.budget))
        trial = Trial(
            candidate.family,
            candidate.changes,
            needs,
            self.budget.fits(needs),
            epochs,
            best.validation_error,
            best.validation_loss,
            len(run.held_out or ()),
        )
        self.trials.append(trial)
        if not trial.fits:
            self._shrink(candidate, trial)
        return trial

    def progress(self, run: Run) -> tuple[int, int]:
        """The steps of the whole search that are done, and how many it will take."""
        done = sum(trial.epochs for trial in self.trials)
        planned = sum(count * epochs for count, epochs in self.rounds)
        total = max(planned, done + run.recipe.epochs)
        return done * run.steps_per_epoch + run.steps_done, total * run.steps_per_epoch

    def save_results(self, winner: Recipe, folder: RunFolder) -> None:
        """Plot the trials, and write the recipe that trains the same model with no search."""
        plot(self.trials, self.budget, winner.task, folder.search_plot)
        with replacing(folder.search_recipe) as file:
            file.write(_toml(winner).encode())

    @cached_property
    def _sizer(self) -> Sizer:
        return Sizer(self._recipe, self._dataset, self.budget)

    def _first_state(self) -> dict[str, Any]:
        require(
            hold_out(self._dataset, self._recipe)[1],
            "networks are compared on validation data, and there is none. Raise the setting "
            "validation, or give more data.",
        )
        is_contest = len(rounds(2, self._recipe.epochs, self.budget.effort)) > 1
        candidates = self._sizer.candidates(None if is_contest else 1)  # each takes seconds to size
        return {
            "recipe": self._recipe.settings(),
            "budget": self.budget.settings(),
            "rounds": rounds(len(candidates), self._recipe.epochs, self.budget.effort),
            "candidates": [asdict(each) for each in candidates],
            "trials": [],
        }

    def _upcoming(self) -> tuple[Candidate, int] | None:
        """The first trial that some round lacks."""
        ranking = list(self._candidates)
        for count, epochs in self.rounds:
            is_last = epochs == self._recipe.epochs
            results = {
                trial.family: trial
                for trial in self.trials
                if trial.epochs == epochs and (trial.fits or not is_last)
            }
            for family in ranking[:count]:
                if family not in results:
                    return self._candidates[family], epochs
            ranking = sorted(ranking[:count], key=lambda family: results[family].rank)
        return None

    def _shrink(self, candidate: Candidate, trial: Trial) -> None:
        smaller = self._cluster.on_leader(lambda: self._sizer.smaller(candidate, trial.needs))
        if smaller:
            self._candidates[candidate.family] = smaller
        else:
            del self._candidates[candidate.family]
        if not self._candidates:  # with no contest, the later families have not been sized
            tried = {each.family for each in self.trials}
            if other := self._cluster.on_leader(lambda: next(self._sizer.sized(tried), None)):
                self._candidates[other.family] = other
        require(
            self._candidates,
            "once trained, even the smallest networks are past that budget. The last of them "
            f"needs {self.budget.raised_to(trial.needs)}.",
        )


def _toml(recipe: Recipe) -> str:
    """The settings that are not defaults. JSON spells their values as TOML does."""
    defaults = Recipe().settings()
    return "".join(
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in recipe.settings().items()
        if value != defaults[key] and key != "description"
    )
