"""A look inside attention, with one token repeated so that the scores depend on position alone.

`calls` finds each attention call of a forward pass. `rotation` and `biases` read what position
does there, `layers` gathers that into a `Layer` for each call, and `wording` describes them.
"""
