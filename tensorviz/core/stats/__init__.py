"""What a scan finds: summaries, locations, comparisons, tiles and histograms."""
