"""What these tests add to the harness in tests/emulators."""
