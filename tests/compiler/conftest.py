from dataclasses import replace

import pytest

from signbit.compiler.codegen import targets


@pytest.fixture
def use_target(monkeypatch):
    """Run on a target, or where this CPU cannot, on its lanes and tiles in generic instructions."""

    def use(name):
        if name in targets.runnable():
            monkeypatch.setenv(targets.OVERRIDE, name)
            return
        host = [*targets.runnable().values()][-1]
        foreign = targets.HOSTS.get(name) or replace(host, lanes=1, popcount_bits=0)
        stand_in = replace(
            foreign, triple=host.triple, cpu=host.cpu, features=host.features, special=frozenset()
        )
        monkeypatch.setattr(targets, "host", lambda: stand_in)

    return use
