"""Starts the agent without the optional libraries that its dependencies would load and it never uses, to save memory."""

import sys


def main() -> None:
    for unused in ("rich", "ssl"):
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]
    from htmedic_agent import cli

    cli.main()


if __name__ == "__main__":
    main()
