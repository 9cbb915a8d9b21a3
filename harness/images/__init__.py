"""Root file systems for guests, built from Debian's packages without root and kept in the cache."""
