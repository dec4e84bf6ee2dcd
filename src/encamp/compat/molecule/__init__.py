"""The Molecule driver `molecule-encamp`."""
