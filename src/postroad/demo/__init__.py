"""`postroad demo`: an application in `retail`, and the world that puts it to the test in `simulation`."""
