"""Code that runs inside guests. It may import only the standard library and numpy."""
