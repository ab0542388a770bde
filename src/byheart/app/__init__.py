"""The front door that the library, the command and the server share."""
