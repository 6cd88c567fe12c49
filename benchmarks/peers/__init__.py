"""Other stream processors, each run as a program that prints how many records it read and in how many seconds."""
