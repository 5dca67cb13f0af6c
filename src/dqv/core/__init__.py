"""What everything else rests on: types, errors, randomness, the machine and the device."""
