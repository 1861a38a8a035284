"""Access to the files of known membership that `--recall-prefix` supplies."""

from itertools import islice

from aftertaste._util.errors import AftertasteError
from aftertaste.attacks.context import Context
from aftertaste.corpus import SourceFile


def known_files(
    context: Context, limit: int, *, members: bool = False, minimum: int = 1
) -> list[SourceFile]:
    """Return the first `limit` known members or non-members, or raise if there are too few.

    A file without a label counts as a non-member.
    """
    supplied = () if context.recall_prefix is None else context.recall_prefix
    files = list(islice((f for f in supplied if not f.problem and bool(f.label) == members), limit))
    if len(files) >= minimum:
        return files
    kind = "member" if members else "non-member"
    wanted = f"at least {minimum} known {kind}s" if minimum > 1 else f"a known {kind}"
    remedy = "files labelled as members" if members else "files that the model has not seen"
    raise AftertasteError(
        f"An attack here needs {wanted}, and has {len(files) or 'none'}. "
        f"Give --recall-prefix {remedy}."
    )
