"""Walking, matching and rebuilding the library's graphs."""
