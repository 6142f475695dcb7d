"""report.html: one file that needs no network."""

import jinja2

from ...base import units
from ..records import Report
from . import model_error, sections
from .charts import PALETTE, Chart
from .view import GROUP_NAMES


def render(report: Report, charts: dict[str, list[Chart]]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    view = sections.view(report)
    sources = (kernel.source for case in report.cases for run in case.runs.values() for kernel in run.kernels)
    return environment.get_template("report.html").render(
        report=report,
        view=view,
        charts=charts,
        sections=sections,
        model_error=model_error,
        units=units,
        palette=PALETTE,
        groups={group: name for group, name in GROUP_NAMES.items() if any(c.group == group for c in report.cases)},
        case_ids={case.key: index for index, case in enumerate(report.cases)},
        lost={row.case.key for row in view.losses.rows if row.case},
        source_ids={source: index for index, source in enumerate(dict.fromkeys(sources))},  # cases share kernels
    )
