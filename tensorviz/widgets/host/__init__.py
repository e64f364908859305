"""What ties a widget to the notebook: its base class, its lifetime and interrupts."""
