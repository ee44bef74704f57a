"""Sources: each validates one kind of input and hands over weighted draws."""
