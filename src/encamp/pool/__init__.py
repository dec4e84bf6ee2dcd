"""The pool of shared hosts: what a booking asks for, who gets which host when, and the handing over."""
