"""Whether a file is permissive or copyleft, and its text with nothing left that says which."""

import fnmatch
import re

from debian import copyright as dep5

MEMBER, NON_MEMBER = "member", "non-member"

# Short names in debian/copyright, and the words by which a file's own notice names a licence.
_SHORT_NAMES = {
    MEMBER: re.compile(
        r"(expat|mit|x11|isc|apache|zlib|unlicense|cc0|psf|python|zpl|zope|bsl|boost|edl)(\b|\d)"
        r"|.*bsd|public.domain"
    ),
    NON_MEMBER: re.compile(r"(gnu.)?([al]?gpl|mpl|epl|cpl|cddl|eupl|cecill(?!.b))(\b|v?\d)"),
}
_NOTICES = {
    MEMBER: re.compile(
        r"apache[ -](software )?licen[sc]e|apache-2|\b(mit|bsd|isc)[ -](style )?licen[sc]e"
        r"|permission is hereby granted|redistribution and use in source"
    ),
    NON_MEMBER: re.compile(
        r"(general|mozilla|eclipse|common|lesser)\W+public|\b([al]?gpl|mpl|epl|cddl)(v?\d)?\b"
    ),
}
_LEGAL_WORDS = re.compile(
    r"copyright|copyleft|licen[sc]e|free software|warranty|redistribut|\(c\) *\d|©|gpl",
    re.IGNORECASE,
)
_LEGAL_REMAINS = re.compile(r"spdx-|free software|__licen[sc]e__|licen[sc]ed under")
_SOURCE_ROOTS = {"src", "lib", "source", "python"}
_DIRECTIVE = r"(?:\#!|\#\[|\#[^\n]*(?:coding[:=]|frozen_string_literal)|//go:|//[ ]\+build)"
_OPENING_PART = re.compile(
    rf"""\s*(?:
        (?P<code> {_DIRECTIVE}[^\n]*\n | (?:package|import)[ ][\w.* ]+;?[ ]*\n )
        | /\*.*?\*/ | [ru]?\"\"\".*?\"\"\" | [ru]?'''.*?''' | =begin.*?\n=end
        | (?:(?!{_DIRECTIVE})[ \t]*(?://|\#)[^\n]*\n)+
    )""",
    re.DOTALL | re.VERBOSE,
)


def membership_of(licence):
    """The class of a License field; None if it is unknown or offers licences of both classes."""
    names = re.split(r",?\s+(?:or|and|and/or)\s+|\s*[,|]\s*", licence.lower().strip())
    classes = {
        next((label for label, pattern in _SHORT_NAMES.items() if pattern.match(name)), None)
        for name in names
    }
    return classes.pop() if len(classes) == 1 else None


def source_memberships(copyright_text, paths):
    """The class that debian/copyright gives each path of a source package, where it gives one."""
    stanzas = _stanzas(copyright_text)[::-1]
    labels = {
        path: next((label for stanza, label in stanzas if stanza.matches(path)), None)
        for path in paths
    }
    return {path: label for path, label in labels.items() if label}


def installed_memberships(copyright_text, paths):
    """The package's main class, for each installed path that no exception to it might cover.

    The stanzas name paths of the source tree, and installing moves files. So an exception covers
    every path that holds the last name in its pattern, or all of them if that name may be lost.
    """
    stanzas = _stanzas(copyright_text)
    main = next((label for stanza, label in stanzas[::-1] if "*" in stanza.files), None)
    exceptions = {
        next((name for name in glob.split("/")[::-1] if name.strip("*")), "*")
        for stanza, label in stanzas
        if label != main
        for glob in stanza.files
        if not glob.startswith("debian/")
    }
    if not main or exceptions & _SOURCE_ROOTS:
        return {}
    return {
        path: main
        for path in paths
        if not any(fnmatch.filter(path.split("/"), name) for name in exceptions)
    }


def contradicts(text, membership):
    """Whether the file opens with a notice of the other class, as a borrowed file does."""
    other = NON_MEMBER if membership == MEMBER else MEMBER
    return bool(_NOTICES[other].search(text[:3000].lower()))


def without_notices(text):
    """The text less its opening comments and docstrings that speak of a licence.

    A notice may follow a shebang or a package line. Those stay: copyleft files have notices more
    often, so whatever went with the notice would mark the class by its absence.
    """
    kept, position = [], 0
    while part := _OPENING_PART.match(text, position):
        if part["code"] or not _LEGAL_WORDS.search(part[0]):
            kept.append(part[0])
        position = part.end()
    return ("".join(kept) + text[position:]).lstrip()


def names_a_licence(text):
    lowered = text.lower()
    return any(pattern.search(lowered) for pattern in (*_NOTICES.values(), _LEGAL_REMAINS))


def _stanzas(copyright_text):
    """Each Files stanza with its class; none at all unless the text is machine-readable."""
    try:
        parsed = dep5.Copyright(copyright_text.splitlines(keepends=True), strict=False)
        return [
            (stanza, membership_of(stanza.license.synopsis) if stanza.license else None)
            for stanza in parsed.all_files_paragraphs()
            if stanza.files_pattern()
        ]
    except (dep5.Error, ValueError, TypeError):
        return []
