"""The outputs of an audit: the table, the summary, the HTML report and the notebook view."""
