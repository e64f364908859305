"""What each op means: its shape rule, its element sources, and why it gives NaN or Inf."""
