import pytest

from dmlrt.runtime.scalar_loops.running import NativeLoop


@pytest.fixture
def entries(monkeypatch):
    """One item for each time that a loop goes into machine code."""
    run, entered = NativeLoop.run, []
    monkeypatch.setattr(NativeLoop, "run", lambda *given: entered.append(1) or run(*given))
    return entered
