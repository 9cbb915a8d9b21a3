"""Differential testing of ML runtimes across CPU architectures.

This file becomes the top package. Without one, pytest would import `archdiff.cases` under the name `cases`.
"""
