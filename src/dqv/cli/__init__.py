"""The dqv command: parsing and printing only."""

import sys
from collections.abc import Sequence

from dqv.cli.parser import parse
from dqv.errors import TrainingError, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit code: 2 for bad input, 1 for a failed seed, 130 after Ctrl-C."""
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        from dqv.cli import commands

        return commands.COMMANDS[arguments.pop("command")](**arguments)
    except (UsageError, TrainingError) as error:
        print(f"dqv: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
