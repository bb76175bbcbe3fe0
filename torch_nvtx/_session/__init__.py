"""The session, and what all code that runs inside the program needs: patches and the guard."""
