"""Labelled code files, read from the Debian 12 packages in licence_packages.txt.

A line there is NAME=VERSION for a binary package, and src:NAME=VERSION for a source package.
"""

import io
import logging
import random
import re
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from aftertaste._util.outputs import atomic_file
from benchmarks import licence_labels
from benchmarks.debian_corpus import FEWEST_CHARACTERS, PACKAGES
from benchmarks.places import HERE

MOST_CHARACTERS = 20_000
MOST_FILES = 400  # of one language, from one package
LANGUAGES = {extension: language for language, (extension, _) in PACKAGES.items()}
_LARGEST_FILE = 1_000_000
_BATCH = 20
_SOURCE = "src:"
_COPYRIGHT = "debian/copyright"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_FOREIGN_FOLDER = re.compile(
    r"(^|/)(_?vendor(ed)?|(third|3rd)[_-]?party|_?extern(al)?|bundled|deps|debian|\.pc|testdata"
    r"|generated|gen|src-gen|migrations|migrate)/",
    re.IGNORECASE,
)
_GENERATED = re.compile(
    r"do not (edit|modify)|@generated|auto-?generated|automatically (generated|created)"
    r"|generated (by|from|automatically|with|on)|(was|is) generated",
    re.IGNORECASE,
)

logger = logging.getLogger(__name__)


class LabelledFile(NamedTuple):
    sample_id: str
    content: str
    language: str
    membership: str
    package: str  # the source package


def labelled_files(folder):
    """The files of every pinned package. What is read is kept in `folder`, and not read again."""
    pins = (HERE / "licence_packages.txt").read_text().split()
    unread = [pin for pin in pins if not _table(folder, pin).exists()]
    if unread:
        _fetch_and_read(folder, unread)
    return [
        LabelledFile(**row)
        for pin in pins
        for row in pq.read_table(_table(folder, pin)).to_pylist()
    ]


def source_files(package, archives):
    """A random sample of the usable files in a source package's tar archives."""
    texts = {}
    for archive in archives:
        with tarfile.open(archive) as members:
            found = _texts(members, _COPYRIGHT)
            roots = {PurePosixPath(member.name).parts[0] for member in members if member.isfile()}
        wrapped = len(roots) == 1 and roots != {"debian"}
        texts |= {path.partition("/")[2] if wrapped else path: found[path] for path in found}
    labels = licence_labels.source_memberships(texts.get(_COPYRIGHT, ""), _own_code(texts))
    return _sample(package, texts, labels)


def binary_files(deb):
    """A random sample of the usable files that a binary package installs."""
    query = ["dpkg-deb", "--show", "--showformat=${Package} ${source:Package}", deb]
    name, package = subprocess.check_output(query, text=True).split()
    notice = f"usr/share/doc/{name}/copyright"
    contents = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", deb])
    with tarfile.open(fileobj=io.BytesIO(contents)) as members:
        texts = _texts(members, notice)
    labels = licence_labels.installed_memberships(texts.get(notice, ""), _own_code(texts))
    return _sample(package, texts, labels)


def usable_content(text, membership):
    """The text as the data set holds it; None if it is generated, tiny or gives its label away."""
    if _GENERATED.search(text[:2500]) or licence_labels.contradicts(text, membership):
        return None
    content = licence_labels.without_notices(text)[:MOST_CHARACTERS]
    if len(content) < FEWEST_CHARACTERS or "\ufffd" in content or "\0" in content:
        return None
    return None if licence_labels.names_a_licence(content) else content


def _texts(members, notice):
    """A tar archive's code files and its copyright notice, by path."""
    texts = {}
    for member in members:
        path = PurePosixPath(member.name)
        is_code = path.suffix in LANGUAGES and member.size <= _LARGEST_FILE
        if member.isfile() and member.name.isprintable() and (is_code or path.match(notice)):
            text = members.extractfile(member).read().decode("utf-8-sig", "replace")
            texts[str(path)] = text.replace("\r\n", "\n")
    return texts


def _own_code(paths):
    return [
        p for p in paths if PurePosixPath(p).suffix in LANGUAGES and not _FOREIGN_FOLDER.search(p)
    ]


def _sample(package, texts, labels):
    paths = sorted(labels)
    random.Random(package).shuffle(paths)
    files = {language: [] for language in LANGUAGES.values()}
    for path in paths:
        language, label = LANGUAGES[PurePosixPath(path).suffix], labels[path]
        if len(files[language]) < MOST_FILES and (content := usable_content(texts[path], label)):
            files[language].append(
                LabelledFile(f"{package}/{path}", content, language, label, package)
            )
    return [file for sample in files.values() for file in sample]


def _table(folder, pin):
    return folder / "packages" / f"{pin}.parquet"


def _fetch_and_read(folder, pins):
    source_apt = _apt_with_sources(folder / "apt")
    downloads = folder / "archives"
    downloads.mkdir(exist_ok=True)

    def fetch(batch):
        sources = [pin.removeprefix(_SOURCE) for pin in batch if pin.startswith(_SOURCE)]
        binaries = [pin for pin in batch if not pin.startswith(_SOURCE)]
        if sources:
            command = [*source_apt, "source", "--download-only", "--only-source", *sources]
            subprocess.run(command, cwd=downloads, check=True)
        if binaries:
            subprocess.run(["apt-get", "download", "-qq", *binaries], cwd=downloads, check=True)
        return batch

    batches = [pins[start : start + _BATCH] for start in range(0, len(pins), _BATCH)]
    with ThreadPoolExecutor(4) as pool:
        for batch in pool.map(fetch, batches):
            for pin in batch:
                _read(folder, pin)


def _read(folder, pin):
    name = pin.removeprefix(_SOURCE).partition("=")[0]
    is_source = pin.startswith(_SOURCE)
    downloaded = [
        path
        for path in sorted((folder / "archives").glob(f"{name}_*"))
        if (path.suffix != ".deb") == is_source
    ]
    if is_source:
        # An "orig-" archive is a further upstream project, bundled with this one.
        archives = [p for p in downloaded if p.stem.endswith(".tar") and ".orig-" not in p.name]
        files = source_files(name, archives)
    else:
        files = binary_files(downloaded[0])
    with atomic_file(_table(folder, pin), durable=False) as scratch:
        pq.write_table(pa.Table.from_pylist([file._asdict() for file in files]), scratch)
    for path in downloaded:
        path.unlink()
    logger.info("%s: %d files", pin, len(files))


def _apt_with_sources(folder):
    """An apt-get command that knows the system's mirror's sources, and keeps its state apart."""
    for name in ("lists/partial", "cache", "empty"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    query = ["indextargets", "--format", "$(REPO_URI)", "Codename: bookworm", "Label: Debian"]
    mirrors = subprocess.check_output(["apt-get", *query], text=True).split()
    if not mirrors:
        raise SystemExit("apt knows no Debian 12 mirror. Run `apt-get update` on Debian 12.")
    entry = f"deb-src [signed-by={_KEYRING}] {mirrors[0]} bookworm main\n"
    (folder / "sources.list").write_text(entry)
    places = {
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "empty",
        "State::Lists": "lists",
        "Cache": "cache",
    }
    options = [f"-oDir::{key}={folder.resolve() / name}" for key, name in places.items()]
    subprocess.run(["apt-get", "-qq", *options, "update"], check=True)
    return ["apt-get", "-qq", *options]
