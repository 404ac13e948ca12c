"""The numbers of the guide: its examples, and what the library makes of them."""
