"""What the server and the sites share: messages, settings, and the interface of a transport."""
