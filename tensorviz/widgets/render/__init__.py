"""Drawing that all widgets share: cells, grids, figures and the message format."""
