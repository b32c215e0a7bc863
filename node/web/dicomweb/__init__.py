"""The Studies Service of PS3.18: store, search and retrieve."""
