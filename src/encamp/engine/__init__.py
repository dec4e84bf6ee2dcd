"""The reconciler: every loop, wait and retry in Encamp. It knows the provider protocol and no provider."""
