"""The dqv command: parsing and printing only."""

import errno
import sys
import warnings
from collections.abc import Sequence

from dqv.cli.parser import parse
from dqv.core.errors import TrainingError, UsageError

_OF_THE_DISK = errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit code: 2 for bad input, 1 for a failed seed, 130 after Ctrl-C."""
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        if argv is None:  # the process is the command's own
            from dqv.core.process import take_over

            take_over()
            warnings.formatwarning = lambda message, *_: f"dqv: {message}\n"  # ty: ignore[invalid-assignment]
        from dqv.cli import commands

        return commands.COMMANDS[arguments.pop("command")](**arguments)
    except (UsageError, TrainingError) as error:
        print(f"dqv: {error}", file=sys.stderr)
        return 1 if isinstance(error, TrainingError) else 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except OSError as error:
        if error.errno not in _OF_THE_DISK or error.filename is None:
            raise
        print(f"dqv: cannot use {error.filename}: {error.strerror}.", file=sys.stderr)
        return 2
