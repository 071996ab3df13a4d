"""`client: sdk`: calls go through the official client, over our connections and our children."""

import logging

# Their records quote URLs, headers and whole messages, and what went wrong reaches the user as a call's outcome.
for _name in ("mcp.client", "mcp.shared", "client", "httpx2", "httpcore2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)
