"""Private. Makes environments of any API, and gives them all one interface. Does not use Ray."""
