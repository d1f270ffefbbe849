"""Jobs, attempts and nodes, and how events, queue ads and samples fold into them. No I/O and no clock."""
