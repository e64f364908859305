"""One back end per framework translates its ops into steps."""
