"""What the tests start and steer: the emulators, their buckets, and filetide."""
