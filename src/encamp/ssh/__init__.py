"""Keys, logins and commands over SSH."""
