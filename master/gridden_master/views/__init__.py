"""The model and its history, as clients see them. Nothing here changes anything."""
