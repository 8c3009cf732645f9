"""The NumPy reader of Intel Gaudi's MediaPipe, under the same names, for any device."""
