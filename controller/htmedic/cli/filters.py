"""From a command's filters to the jobs that they select."""

from collections.abc import Mapping

import click
from pydantic import ValidationError

from htmedic.views.selection import Selection


def selection_from(options: Mapping[str, object]) -> Selection:
    try:
        return Selection.model_validate({name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise click.UsageError(f"--{first['loc'][0]}: {first['msg']}") from None
