"""The service's routes: requests in, JSON or bytes out."""
