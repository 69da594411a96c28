"""The OpenTURNS classes, input validation and reports: the only package that imports OpenTURNS."""
