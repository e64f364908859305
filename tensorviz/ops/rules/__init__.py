"""Each framework's rules. Importing a package registers them, and imports no framework."""
