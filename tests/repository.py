"""A git repository whose commits have chosen dates."""

import os
import subprocess

from tiny import source_text


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "-b", "main")

    def git(self, *arguments, year=2024, committed=None):
        environment = os.environ | {
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_AUTHOR_DATE": f"{year}-06-01T12:00:00Z",
            "GIT_COMMITTER_DATE": f"{committed or year}-06-01T12:00:00Z",
        }
        who = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        command = ["git", "-C", self.folder, *who, *arguments]
        subprocess.run(command, env=environment, check=True, capture_output=True)

    def commit(self, year, files, committed=None):
        """Commit `files`. An integer is a seed for the file's text, and None deletes the file."""
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                path.unlink()
            else:
                path.write_text(source_text(text) if isinstance(text, int) else text)
        self.git("add", "-A")
        self.git("commit", "-m", "Change", year=year, committed=committed)
