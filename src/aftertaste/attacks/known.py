"""The files of known membership that `--recall-prefix` supplies."""

from itertools import islice

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks.context import Context
from aftertaste.corpus import SourceFile


def known_files(
    context: Context, most: int, *, members: bool = False, least: int = 1
) -> list[SourceFile]:
    """The first `most` members or non-members. A file without a label is a non-member."""
    given = () if context.recall_prefix is None else context.recall_prefix
    files = list(islice((f for f in given if not f.problem and bool(f.label) == members), most))
    if len(files) >= least:
        return files
    kind = "member" if members else "non-member"
    wanted = f"at least {least} known {kind}s" if least > 1 else f"a known {kind}"
    remedy = "files labelled as members" if members else "files that the model has not seen"
    raise AftertasteError(
        f"An attack here needs {wanted}, and has {len(files) or 'none'}. "
        f"Give --recall-prefix {remedy}."
    )
