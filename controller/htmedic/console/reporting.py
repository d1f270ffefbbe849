"""What came of repairs, and the report: their routes in the API, and the report's page."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import AfterValidator, Field

from htmedic.console import api
from htmedic.console.access import Store
from htmedic.console.pages import Page
from htmedic.console.queries import Parameters
from htmedic.views import repairs, report
from htmedic.views.answers.repairs import Repairs
from htmedic.views.answers.report import PoolReport
from htmedic.views.wording.report import amount_text, change_text, sections


def _length(text: str) -> str:
    report.parse_length_s(text)
    return text


class RepairsQuery(Parameters):
    since: Annotated[float | None, Field(ge=0, le=1e11, description="Seconds since 1970.")] = None


class ReportQuery(Parameters):
    since: Annotated[
        str, Field(max_length=100, description="The period's length, such as `24h` or `30d`."), AfterValidator(_length)
    ] = "7d"


router = APIRouter()
_api = APIRouter(
    prefix=api.router.prefix,
    dependencies=api.router.dependencies,
    responses=api.router.responses,
    generate_unique_id_function=api.router.generate_unique_id_function,
)


@_api.get("/repairs", tags=["Acting"])
def get_repairs(reader: Store, query: Annotated[RepairsQuery, Query()]) -> Repairs:
    """The journal's repairs by their `fates`: in all, and for each of the `rules`. `/actions?fate=` lists them."""
    return repairs.repairs(reader, query.since)


@_api.get("/report", tags=["Pool"])
def get_report(reader: Store, query: Annotated[ReportQuery, Query()]) -> PoolReport:
    """`holds`, `repairs`, `usage` and `bad_nodes` of the `current` period, against the `previous` one."""
    return report.report(reader, report.parse_length_s(query.since))


@router.get("/report", include_in_schema=False)
def report_page(page: Page, query: Annotated[ReportQuery, Query()]) -> Response:
    length_s = report.parse_length_s(query.since)
    answer = page.kept(("report", length_s), lambda reader: report.report(reader, length_s)).value
    return page.show(
        "report", report=answer, sections=sections(answer), since=query.since, length_s=length_s,
        amount_text=amount_text, change_text=change_text,
    )  # fmt: skip


router.include_router(_api)
