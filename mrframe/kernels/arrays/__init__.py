"""What `mr.arrays` calls: its `operands` are checked, then given to the `array_methods`."""
