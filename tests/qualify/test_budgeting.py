"""How a run shares its budget among steps, by a clock that only their jobs move."""

import random
from dataclasses import dataclass

import pytest

from lucid_triton.qualify import archive, budgeting
from lucid_triton.qualify.journal import Journal, StepRecord
from lucid_triton.qualify.stages import QualifyStep, Setting
from lucid_triton.runner import Device, one_by_one


@dataclass
class Item:
    name: str
    action: object

    def run(self, device):
        self.action()


class Steps:
    def __init__(self, folder):
        self.setting, self.out, self.now, self.ran = Setting(Device("cpu"), False, folder / "work"), folder, 0.0, []

    def step(self, name, stage="check", seconds=1, **actions):
        """Each action takes `seconds`, and is dropped if that passes the runner's limit."""
        steps = self

        class Scripted(QualifyStep):
            def workers(self):
                return None

            def run(self, record, runner):
                for item in [Item(*pair) for pair in actions.items() if pair[0] not in record.outcomes]:
                    self.stalled = runner.stalled
                    steps.now = min(steps.now + seconds, runner.limit)
                    if steps.now == runner.limit:
                        return False
                    for job, _ in runner.run(one_by_one([item])):
                        record.outcomes[job.name] = "ended"
                        steps.ran.append(f"{name} {job.name}")
                return True

        return Scripted(name, stage, self.setting)

    def work(self, *steps, journal=None, budget=500, source="one"):
        journal, facts = journal or Journal("cpu", "a host"), {"source digest": source}
        budgeting.BudgetedRun(self.setting, journal, self.out, budget, self.now, facts, print, lambda: self.now).work(
            steps
        )
        return archive.unpack(self.out / archive.NAME, self.out / "unpacked")


@pytest.fixture
def steps(tmp_path):
    return Steps(tmp_path)


def broken():
    raise OSError("no such thing")


def statuses(journal):
    return [step.status for step in journal.steps.values()]


def test_an_incident_costs_one_job_and_no_other_step(steps, tmp_path):
    journal = steps.work(steps.step("bad", a=int, b=broken, c=int), steps.step("later", a=int))
    assert statuses(journal) == ["failed", "passed"] and "bad c" in steps.ran
    assert journal.steps["bad"].problems == ["b: OSError: no such thing"]
    summary = (tmp_path / "summary.md").read_text()
    assert "Failed: bad. Nothing is left." in summary and "no such thing" in summary


def test_a_step_that_always_breaks_is_given_up(steps):
    assert statuses(steps.work(steps.step("bad", **dict.fromkeys("abcdef", broken)))) == ["failed"]
    assert len(steps.ran) == 3


def test_time_without_progress_adds_up_over_runs_that_are_too_short_to_notice_a_hang(steps):
    step, journal = steps.step("hanging", seconds=1000, a=int), None
    for _ in range(3):
        journal = steps.work(step, journal=journal, budget=112)
    assert step.stalled == 200 and statuses(journal) == ["left"]


def test_results_are_progress_even_if_the_step_has_to_start_again(steps):
    """As the sanitizer's does, whose verdict comes only at the end."""
    step, journal = steps.step("long", seconds=60, a=int, b=int), None
    run = step.run
    step.run = lambda record, runner: run(StepRecord(), runner)
    for _ in range(3):
        journal = steps.work(step, journal=journal, budget=112)
    assert steps.ran == ["long a"] * 3 and step.stalled == 0


def test_what_the_budget_cuts_off_is_left_and_the_next_run_does_only_that(steps, tmp_path):
    both = steps.step("slow", seconds=300, a=int, b=int), steps.step("later", a=int)
    journal = steps.work(*both)
    assert statuses(journal) == ["left", "left"] and not journal.failed and steps.now < 500
    assert "Left: slow, later." in (tmp_path / "summary.md").read_text()
    assert statuses(steps.work(*both, journal=journal)) == ["passed", "passed"]
    assert steps.ran == ["slow a", "slow b", "later a"]


def test_a_slow_step_lets_later_ones_go_first_unless_they_need_it(steps):
    slow, needy = steps.step("slow", "sweep", seconds=100, a=int), steps.step("needy", a=int)
    slow.first_turn, needy.needs = 50, ("sweep",)
    assert statuses(steps.work(slow, needy, steps.step("later", a=int))) == ["passed"] * 3
    assert steps.ran == ["later a", "slow a", "needy a"]


def test_what_failed_is_tried_again_only_once_the_source_has_changed(steps, tmp_path):
    both = steps.step("good", a=int), steps.step("bad", a=(tmp_path / "mended").read_text)
    journal = steps.work(*both)
    (tmp_path / "mended").touch()
    assert statuses(journal := steps.work(*both, journal=journal)) == ["passed", "failed"]
    assert statuses(steps.work(*both, journal=journal, source="two")) == ["passed", "passed"]
    assert steps.ran.count("good a") == 1


def test_a_step_that_cannot_start_stops_no_other(steps):
    missing = steps.step("missing", a=int)
    missing.workers = broken
    assert statuses(steps.work(missing, steps.step("later", a=int))) == ["failed", "passed"]


def test_a_flooded_log_is_archived_by_its_ends(steps, tmp_path):
    loud = steps.step("loud", a=int)
    loud.log.parent.mkdir(parents=True)
    loud.log.write_bytes(random.Random(0).randbytes(5_000_000) + b"the end")
    steps.work(loud)
    assert (tmp_path / archive.NAME).stat().st_size < 1.2e6
    assert (tmp_path / "unpacked" / "logs" / "loud.log").read_bytes().endswith(b"the end")
