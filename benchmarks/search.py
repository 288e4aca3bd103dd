"""Does a search within a budget pick its best candidate? This trains every one in full to see.

python benchmarks/search.py series watch.npz --flash 16K --set epochs=30
"""

import argparse
import tempfile
import time

from signbit.training import Budget, Recipe, train
from signbit.training.recipes.recipe import parse_changes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("data")
    parser.add_argument("--target", default="cortex-m4")
    for limit in ("--flash", "--ram", "--instructions"):
        parser.add_argument(limit)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    recipe = Recipe.load(given.recipe, **parse_changes(given.set))

    def run(name, recipe, budget=None):
        started = time.process_time()
        with tempfile.TemporaryDirectory() as out:
            result = train(recipe, given.data, out, budget=budget)
        splits = filter(None, (result.validation, result.test))
        figures = [f"{measures.split} {measures.figures()[0]}" for measures in splits]
        print(
            f"{name:42}", *figures, f"{time.process_time() - started:.0f} s", sep="  ", flush=True
        )
        return result

    budget = Budget(given.target, given.flash, given.ram, given.instructions)
    *trials, winner = run("the search", recipe, budget).trials
    print(f"it chose {winner.family} ({winner.sizes})")
    others = {trial.family: trial for trial in trials if trial.family != winner.family}
    for trial in others.values():
        run(f"{trial.family} ({trial.sizes})", recipe.changed(**trial.changes))
    run("with no budget", recipe)


if __name__ == "__main__":
    main()
