"""The folder or bucket that holds a store, with its LanceDB tables and its locks."""
