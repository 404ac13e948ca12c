"""Results become figures, and figures one HTML file. Nothing here trains."""
