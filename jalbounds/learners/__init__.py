"""The models that the library fits when the user names none."""
