"""Each step learned first and learned last, for more steps than can be left out one by one."""
