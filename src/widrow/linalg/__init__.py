"""Linear algebra that the rules share: vectors, the UᴴDU factor and its updates, and QR."""
