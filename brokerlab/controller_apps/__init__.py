"""The os-ken apps, and the pure logic that decides their rules."""
