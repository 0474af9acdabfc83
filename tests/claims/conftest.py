import sys

import pytest


@pytest.fixture
def run_pytest(pytester, monkeypatch):
    # In this process, but without pytester's restoring of `sys.modules`, which torch does not survive.
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda self: None)
    yield lambda *arguments: pytester.runpytest_inprocess("-rs", "-p", "no:hypothesispytest", *map(str, arguments))
    for written in pytester.path.glob("test_*.py"):
        sys.modules.pop(written.stem, None)
