"""`postroad demo`: an application in `retail`, and its simulated partners and crashes in `simulation`."""
