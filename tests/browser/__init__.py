"""Drive widgets in headless Chromium, alone or inside real Jupyter."""
