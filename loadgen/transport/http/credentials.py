"""The Authorization header of a session."""


class Credential:
    """A bearer token that never changes, or none."""

    def __init__(self, token: str | None = None) -> None:
        self.use(token)

    def use(self, token: str | None) -> None:
        self.token = token
        self.line = f"Authorization: Bearer {token}\r\n".encode() if token else b""

    def ready(self) -> None:
        """Block until there is a token to use. Raises Failure."""

    def rejected(self) -> None:
        """The server answered 401."""

    def close(self) -> None:
        pass
