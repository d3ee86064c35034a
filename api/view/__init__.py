"""`hire view`: a recording or a simulated run as one HTML file."""
