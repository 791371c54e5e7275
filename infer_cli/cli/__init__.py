"""The commands. Each parses, calls the library and prints, and imports the library only then."""
