"""Budgets, hangs and crashes, with shell scripts for steps."""

import time

import pytest

from lucid_triton.qualify import archive, runner
from lucid_triton.qualify.journal import Journal
from lucid_triton.qualify.processes import Command
from lucid_triton.qualify.stages import Finding, QualifyStep, Setting

fcntl = pytest.importorskip("fcntl")


class Script(QualifyStep):
    """Runs each item's script and then prints `did ITEM`."""

    def __init__(self, name, setting, stage="check", **scripts):
        super().__init__(name, stage, setting)
        self.scripts = scripts

    def commands(self, set_aside, seconds):
        text = "; ".join(f"{self.scripts[item]}; echo did {item}" for item in self._left(set_aside))
        return [Command(["sh", "-c", text], self.log)]

    def inspect(self, set_aside):
        left = self._left(set_aside)
        return Finding(not left, len(self._left(())), next_item=left[0] if left else "")

    def _left(self, set_aside):
        return [item for item in self.scripts if item not in set_aside and f"\ndid {item}\n" not in self.output()]


@pytest.fixture
def setting(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(runner, "_LEAST_TURN", 0.01)
    (tmp_path / "out").mkdir()
    return Setting("emulated", False, tmp_path / "work")


def work(*steps, journal=None, seconds=60, patience=60, source="one"):
    setting, journal = steps[0].setting, journal or Journal("emulated", "a card")
    out = setting.folder.with_name("out")
    run = runner.BudgetedRun(setting, journal, out, 60, time.monotonic(), {"source digest": source}, print)
    run.deadline, run.patience = time.monotonic() + seconds, patience
    run.work(steps)
    return archive.unpack(out / archive.NAME, setting.folder.with_name("unpacked"))


def statuses(journal):
    return [step.status for step in journal.steps.values()]


def test_a_crash_costs_one_item_and_no_other_step(setting, tmp_path):
    crashing = Script("crashing", setting, a="true", b="echo illegal address; kill -SEGV $$", c="true")
    journal = work(crashing, Script("later", setting, a="true"))
    assert statuses(journal) == ["failed", "passed"] and "\ndid c\n" in crashing.output()
    assert journal.steps["crashing"].problems == ["was killed (Segmentation fault) at b: illegal address"]
    summary = (tmp_path / "out" / "summary.md").read_text()
    assert "Failed: crashing. Nothing is left." in summary and "illegal address" in summary


def test_a_step_that_always_crashes_is_given_up(setting):
    step = Script("broken", setting, **dict.fromkeys("abcdef", "exit 2"))
    assert statuses(work(step)) == ["failed"] and step.output().count("\n$ ") == 3


def test_a_step_that_stops_early_is_started_again(setting):
    assert statuses(work(Script("stops", setting, a="echo did a; exit 0", b="true"))) == ["passed"]


def test_a_hang_is_killed_with_its_descendants_however_much_it_prints(setting, tmp_path):
    lock = tmp_path / "lock"
    hanging = f"exec 3>{lock}; flock 3; sleep 600 & while true; do echo waiting; sleep 0.02; done"
    journal = work(Script("hanging", setting, a=hanging), Script("later", setting, a="true"), patience=1)
    assert statuses(journal) == ["failed", "passed"] and "got no further" in journal.steps["hanging"].problems[0]
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # would wait for a survivor


def test_a_hang_is_noticed_even_if_every_run_is_shorter_than_the_patience(setting):
    step, journal = Script("hanging", setting, a="sleep 600"), None
    for _ in range(30):
        if statuses(journal := work(step, journal=journal, seconds=0.2, patience=0.5)) != ["left"]:
            break
    assert statuses(journal) == ["failed"] and len(journal.runs) > 1


def test_what_the_budget_cuts_off_is_left_and_the_next_run_does_only_that(setting, tmp_path):
    slow = Script("slow", setting, a="true", b=f"test -e {tmp_path}/go || sleep 600")
    steps = slow, Script("later", setting, a="true")
    journal = work(*steps, seconds=1)
    assert statuses(journal) == ["left", "left"] and not journal.failed
    assert "Left: slow, later." in (tmp_path / "out" / "summary.md").read_text()
    (tmp_path / "go").touch()
    assert statuses(work(*steps, journal=journal)) == ["passed", "passed"] and slow.output().count("\ndid a\n") == 1


def test_a_slow_step_lets_later_ones_go_first_unless_they_need_it(setting, tmp_path):
    slow = Script("slow", setting, "sweep", a=f"test -e {tmp_path}/go || sleep 600; touch {tmp_path}/tuned")
    needy = Script("needy", setting, a=f"test -e {tmp_path}/tuned || exit 2")
    slow.first_turn, needy.needs = 0.2, ("sweep",)
    assert statuses(work(slow, needy, Script("later", setting, a=f"touch {tmp_path}/go"))) == ["passed"] * 3


def test_what_failed_is_tried_again_only_once_the_source_has_changed(setting, tmp_path):
    steps = Script("good", setting, a="true"), Script("bad", setting, a=f"test -e {tmp_path}/mended || exit 2")
    journal = work(*steps)
    (tmp_path / "mended").touch()
    assert statuses(journal := work(*steps, journal=journal)) == ["passed", "failed"]
    assert statuses(work(*steps, journal=journal, source="two")) == ["passed", "passed"]
    assert steps[0].output().count("\n$ ") == 1


def test_a_step_that_cannot_start_stops_no_other(setting):
    missing = Script("missing", setting, a="true")
    missing.commands = lambda *_: [Command(["no-such-program"], missing.log)]
    assert statuses(work(missing, Script("later", setting, a="true"))) == ["failed", "passed"]


def test_a_flooded_log_is_archived_by_its_ends(setting, tmp_path):
    assert statuses(work(Script("loud", setting, a="head -c 5000000 /dev/urandom; echo"))) == ["passed"]
    assert (tmp_path / "out" / archive.NAME).stat().st_size < 1.2e6
    assert (tmp_path / "unpacked" / "logs" / "loud.log").read_bytes().endswith(b"did a\n")
