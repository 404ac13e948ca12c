"""A port against its original.

`pair` calls both on one input, `comparison` finds where they first part, and `causes` says why.
"""
