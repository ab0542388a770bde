"""What a memory is trained and evaluated on."""
