"""The `evenkeel` command, which replaces Python's process with the binary."""

import os
import signal
import sys
from typing import NoReturn

from ._binary import BINARY


def main() -> NoReturn:
    # Python ignores these, and the binary would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(BINARY, [BINARY.name, *sys.argv[1:]])


if __name__ == "__main__":
    main()
