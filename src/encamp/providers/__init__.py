"""The providers that come with Encamp: a folder per cloud, a file per kind."""
