"""One module for each command. Its `run` takes the words after the command's name, and returns the exit code."""
