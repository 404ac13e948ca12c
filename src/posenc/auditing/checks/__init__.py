"""The checks, each a function from an `Inquiry` to a `Finding`. `running.CHECKS` lists them."""
