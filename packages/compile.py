"""Makes an optimised build of the binary, and prints its path."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

# With no `-p`, features are as for a plain `cargo build --release`, so that neither build undoes the other.
CARGO = ["cargo", "build", "--release", "--locked", "--bin", "evenkeel", "--message-format=json-render-diagnostics"]


def main() -> None:
    if not shutil.which("cargo"):
        sys.exit("error: building evenkeel from source needs Rust and a C compiler, and `cargo` is not on the PATH")
    built = subprocess.run(CARGO, cwd=Path(__file__).resolve().parents[1], stdout=subprocess.PIPE)
    if built.returncode:
        sys.exit(built.returncode)
    [binary] = filter(None, (json.loads(line).get("executable") for line in built.stdout.splitlines()))
    print(binary)


if __name__ == "__main__":
    main()
