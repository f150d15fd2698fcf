"""Runs tkc as a user would."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Cli:
    program: Path
    folder: Path
    environment: dict[str, str]

    def __call__(self, line: str, status: int = 0, stdin: str = "", **variables: str) -> str:
        """Checks the exit status, and gives standard output and then standard error."""
        done = subprocess.run(
            [self.program, *line.split()],
            cwd=self.folder,
            env=self.environment | variables,
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert status == 0 or "error: " in done.stderr
        return done.stdout + done.stderr
