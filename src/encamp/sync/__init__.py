"""`sync`: mirrors folders of this computer on machines."""
