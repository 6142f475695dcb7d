"""A pytest plugin for runs that may be cut off: it notes each outcome in a file, and leaves out the tests noted there.

A test that hangs, or that brings down the CUDA context, ends its process. It fails, and a new process runs the rest.
"""

import contextlib
import faulthandler
import json
import os
import sys
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--ledger", type=Path, metavar="FILE", help="note outcomes here, and skip the tests noted")
    parser.addoption("--test-seconds", type=float, help="end the process if a test takes longer")


def pytest_configure(config):
    if config.option.ledger:
        config.pluginmanager.register(Ledger(config))


class Ledger:
    def __init__(self, config):
        self.config, self.path = config, config.option.ledger
        self.is_worker = hasattr(config, "workerinput")
        self.terminal = os.dup(2)  # not captured yet
        self.done = set(config.workerinput["done"] if self.is_worker else self._read())

    def _read(self):
        entries = []
        for line in self.path.read_text().splitlines() if self.path.exists() else ():
            with contextlib.suppress(ValueError):
                entries.append(json.loads(line))
        return {entry["test"] for entry in entries if "outcome" in entry}

    def _note(self, **entry):
        if not self.is_worker:
            with self.path.open("a") as file:
                file.write(f"\n{json.dumps(entry)}")  # a kill may have cut the last line short

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node):
        """Workers have to agree on the tests, also one that starts late in place of another."""
        node.workerinput["done"] = sorted(self.done)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        """Those that need a GPU come first, and then those that run kernels."""

        def rank(item):
            spec = getattr(item, "callspec", None)
            kernels = "kernel_device" in getattr(item, "fixturenames", ()) or (spec and "kernels" in spec.id)
            return not item.get_closest_marker("gpu"), not kernels

        items[:] = sorted((item for item in items if item.nodeid not in self.done), key=rank)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        if seconds := self.config.option.test_seconds:
            faulthandler.dump_traceback_later(seconds, exit=True, file=self.terminal)
        try:
            return (yield)
        finally:
            faulthandler.cancel_dump_traceback_later()

    def pytest_runtest_logstart(self, nodeid):
        self._note(started=nodeid)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self._note(test=report.nodeid, outcome=report.outcome, note=reason(report))

    def pytest_collectreport(self, report):
        if not report.passed:
            self._note(test=report.nodeid, outcome=report.outcome, note=reason(report))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item):
        """Looks only after the fixtures have ended, since some tests fake a lost context."""
        try:
            return (yield)
        finally:
            if context_is_lost():
                self._note(test=item.nodeid, outcome="failed", note="it brought down the CUDA context")
                os._exit(1)

    def pytest_sessionfinish(self, session, exitstatus):
        if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self.done:
            session.exitstatus = pytest.ExitCode.OK
        if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            self._note(finished=True)


def context_is_lost():
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def reason(report):
    if report.passed:
        return ""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = crash.message.splitlines() if crash else report.longreprtext.strip().splitlines()[::-1]
    return (lines or [""])[0][:300]
