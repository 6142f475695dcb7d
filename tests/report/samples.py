"""Made-up records to draw and compare."""

from lucid_triton.report.records import (
    COMPILE,
    COPY,
    EAGER,
    OURS,
    CaseRecord,
    HostTime,
    KernelRecord,
    LaunchCounts,
    ModelledSpeed,
    Report,
    RunRecord,
    TrialRecord,
)

SOURCE = "@triton.jit\ndef pad(source, result):\n    mask = (row < rows) & (column > 0)  # </template>\n"
CALL = "pad", "pad(pad_width=1)", "float16[8, 8]"
HOSTILE = [
    "<img src=x onerror=\"document.title='ran'\"></script></svg>",
    '=HYPERLINK("http://example.com")',
    "a|b `c` **d** [e](f) _g_ \\",
    "$x^{$ {{ 7*7 }} &amp;",
    "two\nlines\x00\x1b 名前",
]


def timed_run(seconds, spread=0.01, **more):
    return RunRecord(
        "ok", samples=tuple(seconds * (1 + spread * step) for step in range(-2, 3)), method="graph", **more
    )


def timed_case(name, ours=1e-4, eager=2e-4, direction="forward", floor=270_000_000, series=""):
    kernel = KernelRecord("rows(warps=4)", "tuned", SOURCE, (TrialRecord("rows(warps=8)", "slower", 1.2e-4),))
    runs = {
        OURS: ours
        if isinstance(ours, RunRecord)
        else timed_run(ours, kernels=(kernel,), wall_samples=(ours,), peak_bytes=floor),
        EAGER: timed_run(eager),
        "CuPy": RunRecord("unsupported", "it has no gradients"),
        COPY: timed_run(floor / 3e12),
    }
    return CaseRecord(name, direction, "sweep" if series else "ops", *CALL, floor, runs, series)


def timed_report(*cases, device="cuda"):
    cases = cases or [
        timed_case("wins"),
        timed_case("loses", 4e-4, 1e-4),
        timed_case("wins", 9.5e-5, 3.8e-4, "backward"),
        timed_case("broken", RunRecord("wrong", "3 of 64 values differ")),
        *(timed_case(f"sweep_{n}", 10**n / 2e12, 10**n / 1e12, floor=10**n, series="pad") for n in (6, 9)),
    ]
    return Report(device, "Test GPU", "2026-01-01T00:00:00+00:00", {"torch": "2.11"}, complete=True, cases=list(cases))


def counted_case(name, instructions=20.0, launches=1, share=None):
    counts = LaunchCounts(launches, 1.0, 1.2, 1.5, instructions, 900, 3600, 0, 32, (2, 16), (16,))
    modelled = share and ModelledSpeed(share, "latency" if share < 0.97 else "dram", 2.0, 8.0, 6.0)
    runs = {
        OURS: RunRecord("ok", counts=counts, modelled=modelled, faults=("instructions",) * (instructions > 48)),
        COMPILE: RunRecord("ok", "reference data", counts=LaunchCounts(1, 1.0, 4.0, 4.0, 80.0)),
    }
    return CaseRecord(name, "forward", "ops", *CALL, 1000, runs, budget={"instructions": 48})


def counted_report(*cases):
    report = timed_report(
        *(cases or [counted_case("lean", share=1.0), counted_case("heavy", 60.0, share=0.64)]), device="emulated"
    )
    report.hardware, report.mean_budget = "emulated H100 (sm_90)", {"instructions": 24}
    report.host = [HostTime("pad", "on a torch tensor", (6e-6, 7e-6, 8e-6), (1e-5,))]
    return report
