"""Other tools' files and protocols, each a thin translation onto the service."""
