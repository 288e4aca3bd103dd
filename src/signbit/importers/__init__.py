"""From other frameworks to a graph. Each front end adapts its arguments to the one `builder`."""
