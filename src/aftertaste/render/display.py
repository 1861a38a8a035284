"""An alias of `aftertaste.render`. Import these names from there."""

from aftertaste.render import *  # noqa: F403
