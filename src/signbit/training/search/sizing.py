"""The largest network of a family that fits a budget, by the compiler's figures and no training."""

import bisect
import json
import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from signbit import export
from signbit.data import Dataset
from signbit.errors import SignbitError
from signbit.graph import Graph
from signbit.nn import calibrate_batch_norm, plain_pytorch
from signbit.training.freezing import frozen
from signbit.training.holdout import hold_out
from signbit.training.networks import network_for
from signbit.training.reading import check_data
from signbit.training.recipes import Recipe
from signbit.training.search.budget import Budget, Needs
from signbit.training.search.families import Family, families_for
from signbit.training.tasks import task_for

SAMPLES = 32  # set the ranges of an untrained network, on which its code depends a little
HEADROOM_SHARE, HEADROOM = 0.01, 64  # both are added to each figure, for what training changes
# A batch may take so many more than the recipe's own network does. A step's fixed costs hide them.
FREE_MULTIPLY_ADDS = 2**25


@dataclass(frozen=True)
class Candidate:
    family: str
    changes: dict[str, Any]  # to the recipe
    untrained: Needs


def needs_of(graph: Graph, budget: Budget, exact: bool = True) -> Needs:
    """Export's own figures, or else a prediction of them that is several times as quick."""
    chip = budget.chip
    found = export.measure(graph, chip.device, float_abi=chip.float_abi, exact=exact)
    needs = {"flash": found.flash, "ram": found.ram}
    return needs | {"instructions": found.instructions} if found.instructions else needs


class Sizer:
    """Builds and freezes networks as a run on this data would."""

    def __init__(self, recipe: Recipe, dataset: Dataset, budget: Budget) -> None:
        self._recipe, self._dataset, self._budget = recipe, dataset, budget
        self._task = task_for(dataset, recipe)
        check_data(dataset, self._task)
        rows, held_out = hold_out(dataset, recipe)
        self._task.require_validation(held_out)
        self._rows = rows[:: math.ceil(len(rows) / SAMPLES)]
        self._held_out = held_out
        self._graphs: dict[str, Graph] = {}
        self._known_needs: dict[tuple[str, bool], Needs] = {}
        # More would take longer to train than a run with no budget.
        self._most_work = _multiply_adds(self._graph({})) + FREE_MULTIPLY_ADDS // recipe.batch
        self._families = {each.name: each for each in families_for(recipe, self._shape)}

    def candidates(self, most: int | None = None) -> list[Candidate]:
        """The largest that fits of each family, or of the first few. None fitting is refused."""
        budget, families = self._budget, self._families.values()
        if found := list(islice(self.sized(), most)):
            return found
        smallest = (self._needs(_changes(each, [0] * len(each.axes))) for each in families)
        enough = budget.raised_to(min(map(_allowing, smallest), key=budget.share))
        raise SignbitError(
            f"no network for this data fits that budget on {budget.target}. The smallest budget "
            f"that would do is {enough}. Smaller samples would need less."
        )

    def sized(self, without: Container[str] = ()) -> Iterator[Candidate]:
        """The same in turn, less the families that are named."""
        families = (each for name, each in self._families.items() if name not in without)
        return filter(None, (self._largest(family, {}) for family in families))

    def smaller(self, candidate: Candidate, trained: Needs) -> Candidate | None:
        """The largest of its family that would fit if training added as much to it, if any."""
        growth = {name: max(0, trained[name] - was) for name, was in candidate.untrained.items()}
        return self._largest(self._families[candidate.family], growth)

    def _largest(self, family: Family, growth: Needs) -> Candidate | None:
        def is_too_large(places: list[int], exact: bool) -> bool:
            changes = _changes(family, places)
            if any(places) and _multiply_adds(self._graph(changes)) > self._most_work:
                return True
            return not self._budget.fits(_allowing(self._needs(changes, exact), growth))

        places = [0] * len(family.axes)  # on each axis
        if is_too_large(places, exact=True):
            return None
        for axis, values in enumerate(family.axes):
            steps = [[*places[:axis], at, *places[axis + 1 :]] for at in range(len(values))]
            too_large = bisect.bisect(steps, False, 1, key=partial(is_too_large, exact=False))
            places = steps[too_large - 1]
        while is_too_large(places, exact=True):
            places[max(axis for axis, place in enumerate(places) if place)] -= 1
        changes = _changes(family, places)
        return Candidate(family.name, changes, self._needs(changes))

    def _needs(self, changes: dict[str, Any], exact: bool = True) -> Needs:
        key = json.dumps(changes), exact
        if key not in self._known_needs:
            self._known_needs[key] = needs_of(self._graph(changes), self._budget, exact)
        return self._known_needs[key]

    def _graph(self, changes: dict[str, Any]) -> Graph:
        key = json.dumps(changes)
        if key not in self._graphs:
            torch.default_generator.manual_seed(self._recipe.seed)
            x, recipe = self._dataset.train.x, self._recipe.changed(**changes)
            net = self._task.network(partial(self._build, recipe), x, self._rows)
            with plain_pytorch():  # kernels would be compiled for one batch
                calibrate_batch_norm(net, x[self._rows])
            model = frozen(net.eval(), recipe, self._dataset, self._task, self._held_out)
            self._graphs[key] = model.graph
        return self._graphs[key]

    def _build(
        self, recipe: Recipe, x: np.ndarray, rows: np.ndarray, outputs: int
    ) -> torch.nn.Module:
        self._shape = x.shape[1:]  # a task may give its network features in place of the samples
        return network_for(recipe, x, rows, outputs)


def _changes(family: Family, places: list[int]) -> dict[str, Any]:
    return family.changes(*(axis[place] for axis, place in zip(family.axes, places, strict=True)))


def _allowing(needs: Needs, growth: Needs | None = None) -> Needs:
    """What an untrained network's needs may come to."""
    return {
        resource: math.ceil(figure * (1 + HEADROOM_SHARE))
        + HEADROOM
        + (growth or {}).get(resource, 0)
        for resource, figure in needs.items()
    }


def _multiply_adds(graph: Graph) -> int:
    return sum(map(graph.multiply_adds, graph.nodes))
