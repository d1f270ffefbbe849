from htmedic.views.answers import Answer


class SignIn(Answer):
    token: str
    """For `Authorization: Bearer`. It cannot be renewed."""
    user: str
    role: str
    schedd: str
    """The one that vouched for the user."""
    expires: float


class OneTimeLink(Answer):
    link: str
    name: str
    expires: float


class SelfService(Answer):
    enabled: bool
    owners_may_act: bool
    url: str | None
    """Null if only the controller's own host reaches it."""
    domains: dict[str, list[str]]
    """By pattern of schedds' names. If empty, each schedd vouches for its own UID_DOMAIN."""
