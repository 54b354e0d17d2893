"""What nodes and the hub say to each other: the frozen types, and conversion to and from them."""
