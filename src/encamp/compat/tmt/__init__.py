"""tmt's provision plug-in `encamp`."""
