"""`client: sdk`: calls go through the official client, over our connections and our children."""

import logging
from typing import TYPE_CHECKING

from loadgen.client.sdk.http import HttpLink
from loadgen.client.sdk.link import Link
from loadgen.client.sdk.session import SdkSession
from loadgen.client.sdk.stdio import StdioLink
from loadgen.client.session import Session
from loadgen.protocol.dialect import STATELESS_REVISION
from loadgen.transport.stdio.transport import Stdio

if TYPE_CHECKING:
    from loadgen.client.connector import Connector, Route

# Their records quote URLs, headers and whole messages, and what went wrong reaches the user as a call's outcome.
for _name in ("mcp.client", "mcp.shared", "client", "httpx2", "httpcore2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)


def open_session(connector: Connector, route: Route, number: int) -> Session:
    """Blocks. Raises Failure."""
    target = connector.target
    link: Link
    if connector.origin:
        client = connector.http_client(number, connector.stand_in_headers())
        mirrored = connector.dialects.mirrored if route.revision == STATELESS_REVISION else None
        link = HttpLink(client, mirrored, legacy=route.transport == "sse")
    else:
        link = StdioLink(Stdio(target, connector.meter, connector.children))
    session = SdkSession(target, connector.meter, link, connector.dialects)
    session.skipped = connector.skipped
    try:
        session.connect()
        session.begin(route.revision)
    except BaseException:
        session.close()
        raise
    return session
