"""Whom an owner's name means where no controller runs, by the schedds' queues and the journal."""

import asyncio
import re

from htmedic.operations.connecting import Connection
from htmedic.schedd import reading
from htmedic.schedd.queue import ScheddError
from htmedic.views.owners import Person, bare_name, with_owner_meant
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection

_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)


async def with_owner_in_the_pool(connection: Connection, selection: Selection) -> Selection:
    """While a schedd does not answer, the name stays as it was typed: it may be someone's there."""
    name = bare_name(selection.owner or "")
    if not _PLAIN_NAME.fullmatch(name):
        return selection
    alike = f'Owner == "{name}" || splitUserName(User)[0] == "{name}"'  # == disregards case
    try:
        found = await asyncio.gather(
            *(each.caller.call(reading.one_of_each_user, alike) for each in connection.drivers.values())
        )
    except ScheddError:
        return selection
    people = [Person(ad.owner, ad.user) for ads in found for ad in ads if ad.owner]
    return with_owner_meant(Reader(connection.journal.db), selection, people)
