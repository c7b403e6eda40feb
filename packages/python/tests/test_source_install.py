"""`pip install git+URL`, with real pip, git and cargo. A one-line crate stands in for ours, which takes minutes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
FILES = ["pyproject.toml", "LICENSE-APACHE", "LICENSE-MIT", "packages/README.md", "packages/compile.py"]


def test_an_install_from_git_builds_the_release_profile(tmp_path: Path) -> None:
    repository, site = tmp_path / "repository", tmp_path / "site"
    shutil.copytree(ROOT / "packages/python", repository / "packages/python")
    for file in FILES:
        shutil.copy(ROOT / file, repository / file)
    (repository / "Cargo.toml").write_text('[package]\nname = "evenkeel"\nversion = "1.2.3"\nedition = "2024"')
    (repository / "src").mkdir()
    (repository / "src/main.rs").write_text('fn main() { print!("debug: {}", cfg!(debug_assertions)); }')
    commit = "git -c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false commit -qm Test"
    steps = f"cargo generate-lockfile && git init -q && git add . && {commit}"
    subprocess.run(steps, shell=True, cwd=repository, check=True)

    # In a shared target folder, the stand-in would replace the real binary.
    env = {**os.environ, "CARGO_TARGET_DIR": str(tmp_path / "target")}
    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index", "--target", str(site)]
    subprocess.run([*pip, f"git+{repository.as_uri()}"], env=env, check=True)

    assert subprocess.check_output([site / "bin/evenkeel"], env={"PYTHONPATH": str(site)}) == b"debug: false"
    assert (site / "evenkeel-1.2.3.dist-info").is_dir() and (site / "evenkeel/py.typed").is_file()
