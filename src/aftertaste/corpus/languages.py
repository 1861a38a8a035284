"""Identifying programming languages by name and by file extension."""

# Formats for prose, data and settings (Markdown, JSON, YAML, XML) don't count as source code.
_EXTENSIONS = {
    "Go": "go",
    "Java": "java",
    "Python": "py pyi pyw",
    "Ruby": "rb rake gemspec ru",
    "Rust": "rs",
    "Ada": "ada adb ads",
    "Agda": "agda",
    "Assembly": "asm s nasm",
    "Awk": "awk",
    "Batchfile": "bat cmd",
    "C": "c h",
    "C#": "cs csx",
    "C++": "cpp cc cxx c++ hpp hh hxx h++ ipp inl ino",
    "Clojure": "clj cljs cljc",
    "CMake": "cmake",
    "COBOL": "cob cbl",
    "CoffeeScript": "coffee",
    "Common Lisp": "lisp lsp",
    "Crystal": "cr",
    "CSS": "css scss sass less",
    "CUDA": "cu cuh",
    "Cython": "pyx pxd pxi",
    "D": "d",
    "Dart": "dart",
    "Dockerfile": "dockerfile",
    "Elixir": "ex exs",
    "Elm": "elm",
    "Emacs Lisp": "el",
    "Erlang": "erl hrl",
    "F#": "fs fsi fsx",
    "Fortran": "f for f77 f90 f95 f03 f08",
    "GDScript": "gd",
    "Gleam": "gleam",
    "GLSL": "glsl vert frag",
    "Groovy": "groovy gradle",
    "Haskell": "hs lhs",
    "Haxe": "hx",
    "HCL": "hcl tf",
    "HLSL": "hlsl",
    "HTML": "html htm",
    "Idris": "idr",
    "JavaScript": "js mjs cjs jsx",
    "Julia": "jl",
    "Kotlin": "kt kts",
    "Lean": "lean",
    "Lua": "lua",
    "Makefile": "mk mak",
    "MATLAB": "matlab",
    "Mojo": "mojo",
    "Nim": "nim",
    "Nix": "nix",
    "Objective-C": "m mm",
    "OCaml": "ml mli",
    "Pascal": "pas dpr",
    "Perl": "pl pm",
    "PHP": "php phtml",
    "PowerShell": "ps1 psm1",
    "Prolog": "prolog",
    "Protocol Buffers": "proto",
    "PureScript": "purs",
    "R": "r",
    "Racket": "rkt",
    "Raku": "raku",
    "SAS": "sas",
    "Scala": "scala sbt sc",
    "Scheme": "scm ss",
    "Shell": "sh bash zsh ksh fish",
    "Solidity": "sol",
    "SQL": "sql",
    "Standard ML": "sml",
    "Starlark": "bzl",
    "Svelte": "svelte",
    "Swift": "swift",
    "Tcl": "tcl",
    "TypeScript": "ts tsx mts cts",
    "Vala": "vala",
    "Verilog": "v sv svh",
    "VHDL": "vhdl vhd",
    "Vim Script": "vim",
    "Visual Basic": "vb vbs bas",
    "Vue": "vue",
    "Zig": "zig",
}
_BY_EXTENSION = {e: name for name, listed in _EXTENSIONS.items() for e in listed.split()}
_BY_FILE_NAME = {
    "cmakelists.txt": "CMake",
    "dockerfile": "Dockerfile",
    "gemfile": "Ruby",
    "makefile": "Makefile",
    "rakefile": "Ruby",
}
_BY_NAME = {name.lower(): name for name in _EXTENSIONS} | {
    "golang": "Go",
    "python2": "Python",
    "python3": "Python",
    "python 3": "Python",
    "py3": "Python",
    "rustlang": "Rust",
    "csharp": "C#",
    "c-sharp": "C#",
    "c_sharp": "C#",
    "fsharp": "F#",
}
_NO_LANGUAGE = frozenset({"", "other", "unknown", "none", "null", "nan", "na", "n/a"})


def language_of(name: str) -> str | None:
    """Return the language of a file from its name, or None if it isn't a source file."""
    base = name.replace("\\", "/").rpartition("/")[2].lower()
    stem, _, extension = base.rpartition(".")
    return _BY_FILE_NAME.get(base) or (_BY_EXTENSION.get(extension) if stem else None)


def is_notebook(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def is_source(name: str) -> bool:
    """Return whether a file name is that of a source file or a notebook."""
    return bool(language_of(name)) or is_notebook(name)


def known_language(name: str) -> str | None:
    """Return the canonical name for a language's name, alias or extension, or None if unknown."""
    key = name.strip().lower()
    return _BY_NAME.get(key) or _BY_EXTENSION.get(key.removeprefix("."))


def folder_language(name: str) -> str | None:
    """Return the language that a folder is named after, or None.

    This is stricter than `known_language`, because a folder called "d" or "ml" rarely means D or
    OCaml.
    """
    language = known_language(name)
    is_full_name = name.lower() in (*_BY_NAME, "py", "rb", "rs", "js", "ts", "cpp")
    return language if name == language or (is_full_name and len(name) > 1) else None


def canonical_language(name: str | None) -> str | None:
    """Return a language's canonical name. Unlike in `known_language`, an unknown name is kept."""
    if name is None or name.strip().lower() in _NO_LANGUAGE:
        return None
    # MultiPL-E calls Go "go_test.go".
    return known_language(name) or language_of(name.strip()) or name.strip()
