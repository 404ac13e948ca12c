"""The numbers and the page of `posenc explain`."""
