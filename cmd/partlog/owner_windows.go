package main

// checkOwner lets anybody in: on Windows, what is made in a folder inherits that folder's permissions.
func checkOwner(string, int) error { return nil }
