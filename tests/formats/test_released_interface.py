"""A program written against a release has to keep working: nothing that it could use may go.

Each `interface-N.json` is what `interface.py` printed under that release. Never edit one.
"""

import json
import re
from pathlib import Path

from formats import interface


def test_every_released_name_argument_flag_and_column_is_still_there(tmp_path):
    today = set(interface.facts(tmp_path))
    releases = sorted(Path(__file__).parent.glob("interface-*.json"))
    assert releases
    for release in releases:
        pinned = json.loads(release.read_text(encoding="utf-8"))
        # An argument whose name starts with an underscore is private, and so is no promise.
        public = {fact for fact in pinned if not re.match(r"argument \w+\(_", fact)}
        assert sorted(public - today) == []
