"""Questions about a runtime's releases: which one brought a fault, which one fixed it, and is the newest right?"""
