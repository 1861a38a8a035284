"""A little unremarkable code in five languages, from which a model's baseline is taken.

Stored traces and detectors depend on it, so any change here needs new formats for both.
"""

# Each piece is read alone, and is so short that any device and any context can hold it.
ORDINARY_TOKENS = 64
ORDINARY_CODE = (
    '''\
import os

def load(path, default=None):
    """Return the value stored in the given file."""
    if not os.path.exists(path):
        raise ValueError("no such file: %s" % path)
''',
    """\
// Close stops the server and waits for all of its clients.
func (s *Server) Close() error {
\tfor i := range s.conns {
\t\ts.wait(i, 10)
\t}
""",
    """\
/** Creates a node with the specified name. */
public class Node extends Base {
    private final List<String> names = new ArrayList<>();
""",
    """\
module Cache
  # Removes old entries, unless they are in use.
  def clean(options = {})
    @items.each { |key, item| delete(key) }
  end
""",
    """\
use std::fmt;

pub fn parse(input: &str) -> Option<u32> {
    let mut count = 0;
""",
)
