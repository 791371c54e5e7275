"""The client side of the service, and the protocol that it shares with the server."""
