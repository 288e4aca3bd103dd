import pytest

from signbit.training import history


@pytest.fixture(autouse=True)
def quick_plots(request, monkeypatch):
    """Drawing takes longer than a tiny run, so only tests about the plot do it."""
    if "plot" not in request.node.name:
        monkeypatch.setattr(history, "plot", lambda epochs, path: None)
