"""The benchmark's areas, a module for each."""
